"""The flags that override a plan."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, UseAppendAction, arg

_REF = arg(metavar="REF", help_behavior_hint="")
_N = arg(metavar="N", help_behavior_hint="")
_X = arg(metavar="X", help_behavior_hint="")


def named(metavar: str) -> Any:
    """A flag whose help states its default in words, since None only means "as in the plan"."""
    return arg(metavar=metavar, help_behavior_hint="")


@dataclass
class PlanFlags:
    plan: Annotated[Positional[Path | None], named("[PLAN.toml]")] = None
    """A plan file, which the flags override. Without one, the registered plan."""
    policy: Annotated[UseAppendAction[list[str]], _REF] = field(default_factory=list)
    """A LeRobot checkpoint, file.py:factory, or ar, flow or student. Repeat it to compare."""
    env: Annotated[str | None, _REF] = None
    """A Gymnasium id, lerobot:TYPE or file.py:factory. By default, the pick-place task."""
    env_kwargs: Annotated[list[str] | None, named("KEY=VALUE ...")] = None
    """Keyword arguments for the env."""
    seeds: Annotated[str | None, named("0-14")] = None
    """The starts: ranges and single seeds, with commas between."""
    draws: Annotated[int | None, named("8")] = None
    """K, the attempts at each start."""
    episode_seconds: Annotated[float | None, named("30")] = None
    """The longest episode, in simulated time."""
    cells: Annotated[list[str] | None, named("NAME ...")] = None
    """Run only these cells, and their anchors."""
    temperatures: Annotated[list[float] | None, named("T ...")] = None
    """A token cell for each. By default, 1.0 and 1.6."""
    noise_levels: Annotated[list[float] | None, named("A ...")] = None
    """A stochastic flow cell for each. By default, 0.5."""
    solver: Annotated[Literal["sde", "onestep", "cps"] | None, arg(help_behavior_hint="")] = None
    """The sampler of those flow cells. By default, sde."""
    flow_steps: Annotated[int | None, named("10")] = None
    """The steps of that sampler and of its Euler anchor."""
    reward: Annotated[str | None, named("NAME")] = None
    """return, success, rlpr, a key of the env's info, or file.py:function."""
    success: Annotated[str | None, named("NAME")] = None
    """A key of the env's info, or file.py:function. By default, is_success or success."""
    reference: Annotated[str | None, named("FILE")] = None
    """For --reward rlpr: a table of a demonstration's actions."""
    effect: Annotated[float | None, _X] = None
    """The smallest gain worth training for, in the reward's unit."""
    knock_away: Annotated[float | None, _X] = None
    """A reward this low counts as a knock-away."""
    policy_seed: Annotated[int | None, named("0")] = None
    """The key of all the policy's noise."""
    batch_width: Annotated[int | None, named("16")] = None
    """The rows in every policy call; 32 for the bundled heads."""
    threads: Annotated[int | None, named("1")] = None
    """The threads that torch may use."""
    device: Annotated[str | None, named("cuda:0")] = None
    """Where the policy runs. By default, a checkpoint takes the GPU if there is one."""
    dtype: Annotated[Literal["float32", "bfloat16"] | None, arg(help_behavior_hint="")] = None
    """By default, the checkpoint's own."""
    task: Annotated[str | None, named("TEXT")] = None
    """The instruction that a checkpoint reads. By default, the env's."""
    rename_cameras: Annotated[list[str] | None, named("ENV=POLICY ...")] = None
    """The checkpoint's name for each of the env's cameras."""
    missing_cameras: Annotated[list[str] | None, named("NAME ...")] = None
    """Cameras in the checkpoint's config that it was trained without."""
    trust_remote_code: bool = False
    """Let a checkpoint run its tokenizer's code, as pi0_fast must."""
    accept_noise_floor: bool = False
    """Accept a stack that is not bit-exact, and measure its noise floor."""
    allow_out_of_range: bool = False
    """Accept actions far beyond the env's range."""
    workers: Annotated[int | None, _N] = None
    """Simulator processes. By default, one a core. It never changes a row."""
    timeout_seconds: Annotated[float | None, named("120")] = None
    """A simulator that spends this long on one reset or chunk has hung."""

    def overrides(self, *not_settings: str) -> dict[str, Any]:
        """The flags that were given. A switch that is off leaves the plan's value alone."""
        return {
            key: value
            for key, value in asdict(self).items()
            if key not in ("plan", *not_settings)
            and value is not False
            and (key, value) != ("policy", [])
        }
