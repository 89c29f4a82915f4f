"""Which cases shaped the model, and which test it."""

from benchmarks.forecast.physics.cases import (
    adroit_case,
    cloned_case,
    fetch_case,
    push_t_case,
    walker_case,
)
from benchmarks.forecast.small.cases import BUNDLED, SMALL

_WALKERS = "HalfCheetah", "Hopper", "Swimmer", "Walker2d"
# The zoo's A2C, TRPO and PPO agents for those tasks, less one that uses gSDE.
_AGENTS = [(a, t) for a in ("a2c", "trpo", "ppo") for t in _WALKERS]
_AGENTS.remove(("ppo", "HalfCheetah"))

DESIGN_ON_PHYSICS = [
    cloned_case("insert", "token", 100, 1.5),
    cloned_case("insert", "gaussian", 6, 0),
    cloned_case("insert", "sde", 100, 1.5),
    cloned_case("insert", "fpo", 100, 0),
    cloned_case("insert", "gaussian", 100, 6),
    cloned_case("insert", "token", 100, 6, "miss"),
    cloned_case("insert", "sde", 6, 0, "miss"),
    cloned_case("lever", "token", 6, 0),
    cloned_case("lever", "gaussian", 100, 1),
    cloned_case("lever", "sde", 6, 0),
    cloned_case("lever", "fpo", 100, 4),
    cloned_case("lever", "token", 100, 0),
    cloned_case("lever", "gaussian", 6, 0, "miss"),
    cloned_case("lever", "sde", 100, 2),
    cloned_case("lever", "fpo", 100, 2),
    cloned_case("mw-push", "token", 100, 3),
    cloned_case("mw-push", "sde", 6, 0),
    cloned_case("mw-reach", "gaussian", 6, 0),
    cloned_case("mw-reach", "fpo", 100, 3),
    cloned_case("mw-button-press-topdown", "gaussian", 100, 3),
    cloned_case("insert", "token", 100, 1.5, "success", "rlinf"),
    cloned_case("lever", "sde", 6, 0, "success", "rlinf"),
    *(walker_case(*agent, 0.3 * (n % 3 == 1)) for n, agent in enumerate(_AGENTS)),
    walker_case("ppo", "Hopper", 0.3),
    *BUNDLED,
]
DESIGN = DESIGN_ON_PHYSICS + SMALL

# Some are nearly solved and some nearly hopeless, so that about half should gain.
TEST = [
    cloned_case("push", "token", 100, 0),
    cloned_case("push", "token", 100, 1),
    cloned_case("push", "gaussian", 100, 2),
    cloned_case("push", "gaussian", 100, 6),
    cloned_case("push", "sde", 100, 0),
    cloned_case("push", "fpo", 100, 1),
    cloned_case("push", "sde", 100, 3, "miss"),
    cloned_case("strike", "token", 100, 0),
    cloned_case("strike", "fpo", 100, 0),
    cloned_case("strike", "gaussian", 100, 0, "miss"),
    cloned_case("lift", "token", 100, 0),
    cloned_case("lift", "gaussian", 100, 1),
    cloned_case("lift", "sde", 100, 2),
    cloned_case("lift", "token", 100, 5),
    cloned_case("lift", "fpo", 100, 0, "miss"),
    cloned_case("push-camera", "gaussian", 60, 2),
    cloned_case("lift-camera", "token", 60, 2),
    cloned_case("lift-camera", "fpo", 60, 0),
    cloned_case("strike-camera", "sde", 60, 0, "success", "rlinf"),
    cloned_case("mw-drawer-open", "token", 50, 4),
    cloned_case("mw-plate-slide", "sde", 50, 0),
    cloned_case("mw-pick-place", "gaussian", 50, 2),
    cloned_case("mw-faucet-open mw-drawer-close mw-window-open", "token", 30, 4),
    cloned_case("mw-hammer mw-door-open", "fpo", 30, 2),
    # The first five of these are trained by our own trainer too, above.
    cloned_case("push", "token", 100, 1, "success", "rlinf"),
    cloned_case("push", "gaussian", 100, 2, "success", "rlinf"),
    cloned_case("strike", "token", 100, 0, "success", "rlinf"),
    cloned_case("lift", "sde", 100, 2, "success", "rlinf"),
    cloned_case("lift", "gaussian", 100, 1, "success", "rlinf"),
    cloned_case("push", "sde", 100, 1, "success", "rlinf"),
    cloned_case("push", "gaussian", 100, 0, "success", "rlinf"),
    cloned_case("lift", "token", 100, 2, "success", "rlinf"),
    cloned_case("strike", "sde", 100, 0, "success", "rlinf"),
    cloned_case("mw-window-close", "gaussian", 50, 6, "success", "rlinf"),
    fetch_case(1.0, "rlinf"),
    fetch_case(0.0),
    *(walker_case("sac", task, 0.0) for task in _WALKERS),
    *(walker_case("tqc", task, 0.3) for task in _WALKERS),
    adroit_case("pen", 0.2),
    push_t_case(20_000, "fpo"),
    push_t_case(70_000, "sde"),
]
