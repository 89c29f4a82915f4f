"""The settings that can change a row or the verdict. The defaults are the registered plan."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from grpo_probe import live
from grpo_probe.decoders.settings import NoisySolver
from grpo_probe.errors import ProbeError
from grpo_probe.moved_files import differ_only_in_folder
from grpo_probe.policies.bundled import BUNDLED_POLICIES
from grpo_probe.policies.server import check_addresses
from grpo_probe.policies.settings import Distinct, LoadSettings
from grpo_probe.probe.plan.env_kwargs import EnvKwargs, Suite, task_name
from grpo_probe.probe.plan.seeds import MAX_EPISODES, MAX_SEED, Seeds
from grpo_probe.probe.trainers import TrainerName, plan_defaults
from grpo_probe.settings import OneOrSeveral, Settings, as_tuple, setting
from grpo_probe.sim.batched import adapter_of
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.config import EnvConfig
from grpo_probe.sim.start import Start

RLPR_REWARD = "rlpr"
# The settings that only one family of policy uses. The first lists its noise levels.
SAMPLER_KEYS: dict[str | None, tuple[str, ...]] = {
    "ar": ("temperatures", "top_k"),
    "flow": ("noise_levels", "hedge_noise_level", "solver", "flow_steps"),
    "gaussian": ("std_scales",),
    None: ("action_noise",),
}
# The keys that change no weight and no gain of a training. Its cell's name holds its noise level.
NO_PART_OF_A_TRAINING = frozenset(
    {"seeds", "cells", "temperatures", "noise_levels", "hedge_noise_level", "std_scales"}
    | {"action_noise", "effect", "knock_away", "bar", "live_threshold", "cost_floor"}
    | {"allow_out_of_range", "accept_noise_floor", "trust_remote_code"}
)
_BUNDLED_WIDTH = 32  # a call to so small a head costs little more when it is wider
_ADAPTER_WIDTH = 128  # for mjlab and ManiSkill, which take a GPU if there is one

Positive = Annotated[float, Field(gt=0)]
_Names = Annotated[tuple[str, ...], OneOrSeveral, Distinct]
_Levels = Annotated[tuple[Positive, ...], Field(min_length=1), OneOrSeveral, Distinct]


def _at_least_two(draws: int) -> int:
    if draws < 2:
        raise ValueError(f"a spread needs at least 2 draws, not {draws}; the thresholds assume 8")
    return draws


class EpisodeSettings(Settings):
    """What to run"""

    policy: Annotated[_Names, AfterValidator(check_addresses)] = setting(
        (),
        "A checkpoint of LeRobot, openpi or OpenVLA-OFT, file.py:factory, an openpi server as "
        "ws://HOST:PORT, or a bundled "
        "head: ar, flow or student. Give several to compare them. By default, all three bundled "
        "heads run.",
        "repeated",
        "code",
        metavar="REF",
        example="my_policy.py:make_policy",
    )
    env: str = setting(
        BUNDLED_TASK.id,
        "A Gymnasium id, libero, lerobot:TYPE, mjlab:TASK, maniskill:TASK or file.py:factory.",
        "code",
        metavar="REF",
    )
    env_kwargs: EnvKwargs = setting(
        {}, "Keyword arguments for the env.", metavar="KEY=VALUE", example={"cameras": True}
    )
    suite: Suite = setting(
        {},
        "Make a task of each value of one env argument, as in task_id=0-9 or level=easy,hard. "
        "Every task gets all the seeds.",
        "one word",
        metavar="KEY=VALUES",
        example="task_id=0-9",
    )
    seeds: Seeds = setting(
        tuple(range(15)),
        "The env seeds to start from: ranges and single seeds, with commas between.",
        "one word",
        "may change",
        metavar="RANGES",
    )
    draws: Annotated[int, AfterValidator(_at_least_two)] = setting(
        8, "K, the attempts at each start. Use the group size that you would train with."
    )
    episode_seconds: Positive | None = setting(
        None,
        "The longest episode, in simulated time. By default, "
        f"{BUNDLED_TASK.plan['episode_seconds']} on the bundled task; other envs end their own.",
        example=12,
    )
    max_ticks: Annotated[int, Field(ge=1)] | None = setting(
        None, "End an episode after this many calls of the env's step.", example=500
    )
    cells: _Names = setting(
        (),
        "Run only these cells and their anchors. A cell is a policy head with one sampler, and "
        "its anchor is the evaluation that it is compared with. Among several policies, a policy's "
        "name stands for all of its cells, and a sampler's for that cell of each.",
        "may change",
        metavar="NAME",
        example=["ar-t1.0"],
    )


def _leaves_a_choice(top_k: int) -> int:
    if top_k == 1:
        raise ValueError("1 is greedy, so the draws could not differ; give 0, or at least 2")
    return top_k


class SamplingSettings(Settings):
    """Which samplers to compare"""

    trainer: TrainerName | None = setting(
        None,
        "Sample as this trainer usually does, and give overrides in its own keys. It changes the "
        "defaults of the samplers and of ticks-per-replan, and leaves out heads that it cannot "
        "train.",
        example="rlinf",
    )
    temperatures: _Levels = setting((1.0, 1.6), "A token head gets a cell for each.", "may change")
    top_k: Annotated[int, Field(ge=0), AfterValidator(_leaves_a_choice)] = setting(
        0, "Those cells draw only among so many of the likeliest tokens. 0 keeps them all."
    )
    solver: NoisySolver = setting("sde", "The sampler of a flow head's stochastic cells.")
    flow_steps: Annotated[int, Field(ge=1, le=10_000)] = setting(
        10, "The steps of that sampler and of its Euler anchor. A LeRobot checkpoint takes its own."
    )
    noise_levels: _Levels = setting(
        (0.5,), "A flow head gets a stochastic cell for each.", "may change"
    )
    hedge_noise_level: Annotated[float, Field(ge=0)] = setting(
        0.3, "A gentler level, which runs only if the lowest one costs too much. 0 turns it off."
    )
    std_scales: _Levels = setting(
        (1.0, 2.0), "A Gaussian head gets a cell for each multiple of its own std.", "may change"
    )
    action_noise: Annotated[tuple[Positive, ...], OneOrSeveral, Distinct] = setting(
        (),
        "A deterministic policy gets a cell for each: Gaussian noise on its actions, whose std is "
        "this share of half the action range.",
        "may change",
        metavar="STD",
        example=[0.05, 0.1],
    )


class Scale(Settings):
    """The settings that `read` may give anew."""

    goal: str | None = setting(
        None,
        "What the policy will be judged on, under its usual evaluation: any name that reward "
        "takes, where more is better. By default, success if the env signals it, and otherwise "
        "the reward.",
        "code",
        metavar="NAME",
        example="return",
    )
    effect: Positive | None = setting(
        None,
        "The smallest gain worth training for, in the reward's unit, or in the goal's if only the "
        "goal is named. For a success rate it is 0.1 by default.",
        example=1.0,
    )
    knock_away: float | None = setting(
        None, "An episode with a reward this low counts as a knock-away.", example=-1.0
    )


class JudgingSettings(Scale):
    """How to judge the episodes"""

    reward: str = setting(
        "return",
        "return, success, rlpr, a key of the env's info, or file.py:function. Without it, the "
        "advice chooses the reward to train on, and the rest goes by the return, or by "
        f"{BUNDLED_TASK.plan['reward']} on the bundled task.",
        "code",
        metavar="NAME",
        example="success",
    )
    success: str | None = setting(
        None,
        "A key of the env's info, or file.py:function. By default, is_success or success.",
        "code",
        metavar="NAME",
        example="is_success",
    )
    reference: str | None = setting(
        None,
        "For the reward rlpr: a table of a demonstration's actions.",
        metavar="FILE",
        example="demo.csv",
    )
    bar: Positive | None = setting(
        None, "The spread that a cell must reach. By default, a quarter of effect.", example=0.25
    )
    live_threshold: Positive | None = setting(
        None, "The std at which a group counts as live. By default, effect / 20.", example=0.05
    )
    cost_floor: Annotated[float, Field(le=0)] | None = setting(
        None,
        "How far below its anchor a cell's mean reward may lie. By default, minus effect.",
        example=-1.0,
    )
    allow_out_of_range: bool = setting(
        False, "Accept actions that lie far beyond the env's range.", example=True
    )
    accept_noise_floor: bool = setting(
        False,
        "Accept a policy or env that does not repeat itself bit for bit, and measure how much it "
        "varies. That takes twice the episodes.",
        example=True,
    )


class NumericalSettings(Settings):
    """The noise, and what changes the last bits of the rows"""

    policy_seed: Annotated[int, Field(ge=0, le=MAX_SEED)] = setting(
        0, "The seed of all the policy's noise."
    )
    batch_width: Annotated[int, Field(ge=1, le=4096)] = setting(
        16,
        "The rows in every policy call, and the slots of a batched simulator. By default 16; "
        f"{_BUNDLED_WIDTH} for the bundled heads, and {_ADAPTER_WIDTH} for mjlab and ManiSkill. "
        "Lower it if memory runs out.",
        example=8,
    )
    threads: Annotated[int, Field(ge=1, le=1024)] = setting(1, "The threads that torch may use.")


_FILE_KEYS = ("env", "reward", "success", "reference", "goal")
PLAN_SECTIONS = (
    EpisodeSettings,
    SamplingSettings,
    JudgingSettings,
    LoadSettings,
    NumericalSettings,
)


class Plan(NumericalSettings, LoadSettings, JudgingSettings, SamplingSettings, EpisodeSettings):
    """Everything that can change a row or the verdict. It is frozen into the run folder."""

    @model_validator(mode="before")
    @classmethod
    def _bundled_task_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("env", BUNDLED_TASK.id) != BUNDLED_TASK.id:
            return given
        if all(each in BUNDLED_POLICIES for each in as_tuple(given.get("policy") or ())):
            given = {"batch_width": _BUNDLED_WIDTH} | given
        return BUNDLED_TASK.plan_defaults(given.get("reward")) | given

    @model_validator(mode="before")
    @classmethod
    def _batched_simulator_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        may_take_a_gpu = adapter_of(str(given.get("env"))) and given.get("device") != "cpu"
        return ({"batch_width": _ADAPTER_WIDTH} if may_take_a_gpu else {}) | given

    @model_validator(mode="before")
    @classmethod
    def _trainer_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return plan_defaults(given.get("trainer")) | given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.solver == "cps" and max(self.noise_levels) > 1:
            raise ValueError("noise-levels: the cps solver takes levels up to 1")
        if self.solver == "cps" and self.flow_steps < 2:
            raise ValueError("flow-steps: cps adds no noise on its last step, so use at least 2")
        if (self.reward == RLPR_REWARD) != (self.reference is not None):
            raise ValueError("reference: a demonstration and --reward rlpr go together; give both")
        both = self.suite.keys() & self.env_kwargs.keys()
        if both:
            raise ValueError(f"suite: {both.pop()} is in env-kwargs too; leave it out there")
        if len(self.tasks) * len(self.seeds) * self.draws > MAX_EPISODES:
            raise ValueError(
                f"a plan holds at most {MAX_EPISODES:,} episodes; use fewer seeds or draws"
            )
        return self

    def out_of_memory(self) -> ProbeError:
        return ProbeError(
            f"the policy ran out of memory at a batch_width of {self.batch_width}. Lower it with "
            "--batch-width. Rows depend on it, so if the folder has any, give another --out too."
        )

    @property
    def needs_success(self) -> bool:
        """Whether its reward or its goal is the env's own signal of success."""
        return bool({self.reward, self.goal} & {"success", "success_at_end"})

    @property
    def policies(self) -> tuple[str, ...]:
        return self.policy or BUNDLED_POLICIES

    @property
    def tasks(self) -> list[str | None]:
        return list(self.env_config.tasks) or [None]

    @property
    def starts(self) -> list[Start]:
        return self.starts_at(self.seeds)

    def starts_at(self, seeds: Sequence[int]) -> list[Start]:
        """Task by task, so that the envs of few tasks are needed at any one time."""
        return [Start(seed, task) for task in self.tasks for seed in seeds]

    @property
    def env_config(self) -> EnvConfig:
        is_rlpr = self.reward == RLPR_REWARD  # the policy computes it from the last observation
        reward = "return" if is_rlpr else self.reward
        return EnvConfig(
            self.env,
            self.env_kwargs,
            self.episode_seconds,
            reward,
            self.success,
            is_rlpr,
            self.max_ticks,
            {task_name(each): {key: each} for key in self.suite for each in self.suite[key]},
            None if self.goal == self.reward else self.goal,
        )

    @property
    def references(self) -> list[str]:
        """Everything that may name a file: the policies, then the env, the reward and so on."""
        return [*self.policy, *(self.model_dump(include={key})[key] or "" for key in _FILE_KEYS)]

    @property
    def live_settings(self) -> dict[str, Any]:
        """Those that name a live Python object."""
        values = self.model_dump(include=set(live.KEYS))
        return {k: values[k] for k in live.KEYS if any(map(live.is_live, as_tuple(values[k])))}

    def renamed(self, names: Mapping[str, str]) -> Self:
        """This plan with other names for some of its `references`."""
        others = self.model_dump(include=set(_FILE_KEYS))
        update = {key: names.get(value, value) for key, value in others.items()}
        policy = tuple(names.get(each, each) for each in self.policy)
        return self.model_copy(update=update | {"policy": policy})

    def moves_to(self, present: "Plan") -> dict[str, str]:
        """The references that the present plan has in another folder, with their new names."""
        pairs = zip(self.references, present.references, strict=False)
        return {old: new for old, new in pairs if differ_only_in_folder(old, new)}
