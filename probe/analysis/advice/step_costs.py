"""The two steps that can settle an unsure probe, and the episodes that each takes."""

from typing import Any

from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.forecast.model import GROUPS_A_STEP
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS

PILOT_STEPS, _FEWEST_PILOT_STEPS = 20, 5
_PILOT_SHARE = 1 / 8  # of the budget
_HELD_OUT_EPISODES = 2 * 200


def pilot_settings(train_episodes: int, draws: int) -> dict[str, Any]:
    affordable = int(_PILOT_SHARE * train_episodes / (GROUPS_A_STEP * draws))
    steps = min(PILOT_STEPS, max(_FEWEST_PILOT_STEPS, affordable))
    return {"steps": steps, "eval_every": 0, "skip_anchor": True}


def pilot_episodes(train_episodes: int, draws: int) -> int:
    """With its evaluations, and the batch that checks its last step."""
    steps: int = pilot_settings(train_episodes, draws)["steps"]
    return (steps + 1) * GROUPS_A_STEP * draws + _HELD_OUT_EPISODES


def most_episodes_until_sure(evidence: Evidence) -> int:
    most, episodes = max(evidence.table.collection.max_seeds or 0, FULL_LOOK_SEEDS), 0.0
    for cell in evidence.worth_more_seeds:
        read = max(evidence.learnability[cell].values(), key=lambda each: each.seeds)
        seeds_left = max(min(most, read.most_seeds or most) - read.seeds, 0)
        episodes += seeds_left * read.episodes / max(read.seeds, 1)
    return round(episodes)
