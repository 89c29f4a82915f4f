"""The notes about the user's trainer and its config."""

from typing import Any

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.probe.methods import METHODS
from grpo_probe.probe.trainers import TRAINERS

_SETTINGS = {
    "settling_ticks": "the number of settling ticks",
    "inputs_as_in": "the way of preparing pictures",
    "draws": "K",
    "solver": "the solver",
    "steps": "the number of flow steps",
    "noise_level": "the noise level",
    "temperature": "the temperature",
    "top_k": "the top-k",
    "ticks_per_replan": "the number of ticks a replan",
    "max_ticks": "the number of ticks an episode",
}

templates(
    {
        "trainer-can-train": "The first advised cell that it can train is {cells}.",
        "draws-are-files": "Here K is only the number of files, so the overrides leave the group "
        "size as it is. The filter's figures hold for that K, and it keeps more of larger groups.",
        # the user's config
        "not-grpo": "The config trains with the advantage {value}, and not by GRPO. The forecast "
        "is of GRPO on groups, by our own trainer. It shows whether this policy's noise finds "
        "better actions, which PPO needs too. It does not give PPO's gain: a critic can learn "
        "from starts whose draws all end alike, and it takes episodes of its own to fit. So park "
        "does not rule PPO out.",
        "groups-differ": "The config's {key} gives a group's draws different starts; use the "
        "overrides.",
        "not-probed": "The config sets {key} to {value}, and the probe does not follow that.",
        "misspelt-key": "RLinf ignores the config's {key}; did you mean {meant}?",
    }
)


def differences_in_words(differences: dict[str, Any]) -> str:
    return "; ".join(
        f"{_SETTINGS[key]} is {ours}, not {theirs}" for key, (ours, theirs) in differences.items()
    )


@words("trainer-cannot-train")
def _cannot_train(cells: list[str], trainer: str, why: str) -> str:
    return f"{TRAINERS[trainer].title} cannot train {cells[0]}: {why}."


@words("trainer-has-another-method")
def _another_method(cells: list[str], trainer: str, method: str) -> str:
    theirs = METHODS[TRAINERS[trainer].method].title
    return (
        f"The overrides for {TRAINERS[trainer].title} train by {theirs}, but the evidence for "
        f"{cells[0]} comes from the {method} read, and does not show that {theirs} will gain."
    )


@words("sampler-unknown")
def _sampler_unknown(cells: list[str], trainer: str) -> str:
    return (
        "A table does not say how its rows were sampled, so it may not be as "
        f"{TRAINERS[trainer].title} samples, and the overrides leave its sampler and its chunk as "
        "they are."
    )


@words("chunk-unknown")
def _chunk_unknown(cells: list[str], trainer: str) -> str:
    return (
        f"This run does not record how many ticks {first_few(cells)} ran at each replan, so that "
        f"may not be as in {TRAINERS[trainer].title}, and the overrides leave its chunk as it is."
    )


@words("sampled-otherwise")
def _sampled_otherwise(cells: list[str], trainer: str, by: dict[str, Any]) -> str:
    return (
        f"{TRAINERS[trainer].title} does not usually sample as in {first_few(cells)}: "
        f"{differences_in_words(by)}. A run with --trainer {trainer} takes its settings, as far "
        "as the length of the head's chunks allows."
    )


@words("trainer-trains-none")
def _trains_none(cells: list[str], trainer: str) -> str:
    return f"{TRAINERS[trainer].title} can train none of {first_few(cells, 12)}."


@words("trainer-pays-success")
def _pays_success(cells: list[str], trainer: str, reward: str) -> str:
    return (
        f"{TRAINERS[trainer].own_reward}, and this advice is for the reward {reward}; give "
        "--reward success to see what it would learn from."
    )
