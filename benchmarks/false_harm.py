"""How often a healthy pilot is told that it did harm.

Half of the trainings gain. The other half follow pure luck, so that no measure truly moves, which
is where chance most easily looks like a fall. Each has a curve and watches more tasks.
"""

import tempfile
from collections import Counter

import tyro

import grpo_probe
from grpo_probe.training.grpo.results import TrainingResult

_RAIL = {"policy": "tests.toys.goal_heads:off", "env": "tests.toys.goal_envs:Measured"}
_RAIL |= {"cell": "gaussian-std1.0", "suite": "stop=0,0.1", "watch": "tolerance=0.3,0.6"}
_LUCK = {"env": "tests.toys.luck_envs:with_measures", "env_kwargs": {"kind": "Luck"}}
_LUCK |= {"suite": "salt=0,1", "watch": "salt=2-5", "flow_steps": 3}
CASES = {
    "gains, on success": _RAIL | {"reward": "success"},
    "gains, on a shaped reward": _RAIL | {"reward": "return"},
    "luck, tokens": _LUCK | {"policy": "tests.toys.learnable:LopsidedTokens", "cell": "ar-t1.0"},
    "luck, flow": _LUCK | {"policy": "tests.toys.learnable:LearnsFlow", "cell": "flow-sde0.5"},
}
_PILOT = {"steps": 10, "groups": 8, "eval_every": 2, "held_out_seeds": 100, "effect": 0.1}
_PILOT |= {"batch_width": 64, "workers": 1, "skip_oracles": True}


def is_told_of_harm(result: TrainingResult) -> bool:
    """Whether it fails, names a task that fell, or raised any alarm."""
    return not result.passed or bool(result.fallen_tasks or result.alarms)


def main(seeds: int = 6) -> None:
    """Train each case with this many seeds."""
    told: Counter[str] = Counter()
    for name, case in CASES.items():
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as out:
                seeded = {"data_seed": seed, "policy_seed": seed}
                result = grpo_probe.train(**case, **_PILOT, **seeded, out=out)
            told[name] += is_told_of_harm(result)
            goal, code = result.goal_gain, result.advice.coded_reasons[0].code
            print(f"{name}, seed {seed}: {goal.before:.0%} to {goal.after:.0%}, {code}", flush=True)
    print(f"Told of harm: {told.total()} of {seeds * len(CASES)}; {dict(told)}")


if __name__ == "__main__":
    tyro.cli(main)
