"""What an audit says of a training's logs: its warnings, its checks and its remarks."""

import shlex
from typing import Any, TypeAlias

from grpo_probe.charts.words.wording import templates, words
from grpo_probe.errors import first_few
from grpo_probe.text import shorten
from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.results import FEWEST_STEPS

Level: TypeAlias = dict[str, Any]  # as `Curve.level` gives it


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def _when(steps: list[int]) -> str:
    first, last = steps
    return f"at step {first}" if first == last else f"over steps {first}-{last}"


def _level(level: Level) -> str:
    return f"{_number(level['mean'])} {_when(level['steps'])}"


# Warnings about the logs themselves.

templates(
    {
        "log-is-empty": "{path} holds no metric yet. Try again after a few more steps.",
        "log-config-damaged": "{path}: the run's config is damaged, and was left out.",
        "log-restarts": (
            "{path} goes back to step {step}, as after a restart. What it had logged from that "
            "step on was left out. If it holds several runs, give each a log of its own."
        ),
        "log-unlike-the-probe": (
            "{folder} has no forecast of a score like {metric} by iteration, so it was not used."
        ),
        "log-checkpoint-cut": "{path} is cut off, so the checkpoint before it was read.",
        "log-events-cut": (
            "{path} is cut off or damaged after step {step}, so the last {lost_bytes:,} of its "
            "{size_bytes:,} bytes were left out. A few are usual while a run is writing."
        ),
        "log-has-no-steps": (
            "{path} has no step column, so its rows were numbered from 1. If it has one under "
            "another name, give --step-metric."
        ),
    }
)


@words("log-diverged")
def _diverged(runs: list[str], names: list[str], step: int) -> str:
    return (
        f"{runs[0]} has no finite {first_few(names)} from step {step} on. The run may have "
        "diverged, and the checks leave those steps out."
    )


@words("log-metric-is-empty")
def _metric_is_empty(_: list[str], path: str, metric: str) -> str:
    return f"{path}: {shorten(metric, 100)} has no finite value yet."


@words("log-has-no-score")
def _no_score(
    _: list[str], path: str, names: list[str], asked: str | None, likeliest: str | None
) -> str:
    lack = f"{path} holds no score that the checks know."
    if asked:
        lack = f"{path}: --score-metric: it has no finite value of {asked!r}."
    shown = first_few((repr(shorten(name, 100)) for name in names), most=30)
    example = shlex.quote(shorten(likeliest or "NAME", 100))
    return f"{lack} It has {shown}. Name the score to watch, as in --score-metric {example}."


# Why a check has its status.

_DRIFT = "{metric} goes from {early:.2g} to {peak:.2g}"
_IDLE_CLIP = _DRIFT + ", while {clip} stays 0 over steps {steps[0]}-{steps[1]}."
_SLOPE = "Over steps {steps[0]}-{steps[1]}, the loss is {slope:.2g} times minus the mean advantage"
templates(
    {
        "metric-not-finite": "{metric} is not finite from step {step} on.",
        "drift-is-small": _DRIFT + ", which is too little drift to need a correction.",
        "drift-is-clipped": _DRIFT + ", and {clip} responds.",
        "drift-is-corrected": _DRIFT + ", and {correction} shows that the loss corrects for it.",
        "drift-drops-data": _IDLE_CLIP
        + " {weight} falls to {lowest:.2g}, so the weights drop the data, not correct it.",
        "drift-weights-unlogged": _IDLE_CLIP
        + " TRL logs that gap only while it corrects for it, so this log has lost its weights. "
        f"Add {metrics.IMPORTANCE_WEIGHT[-1]}, which shows whether they vanish.",
        "drift-is-ignored": _IDLE_CLIP
        + " The ratio is probably taken against recomputed log-probs, not the sampler's.",
        "drift-unlogged-by-rlinf": (
            f"RLinf's {metrics.RATIO_KL} comes from the ratio that is clipped, so it cannot show "
            f"that ratio to be wrong. Log the KL from the sampler as {metrics.SAMPLER_KL[1]}."
        ),
        "drift-unlogged-by-trl": (
            f"TRL logs {metrics.TRL_GAP} only with vLLM and its "
            "vllm_importance_sampling_correction on. If vLLM samples this run, nothing corrects "
            "for its drift, so turn that setting on."
        ),
        "batches-cycle": "Steps {steps[0]}-{steps[1]} go round the same {period} batches.",
        "batches-return": (
            "{batches} steps used only {distinct} distinct batches. One was used {times} times, "
            "and --epochs is {epochs}."
        ),
        "batches-are-round": f"Only round numbers repeat; log {metrics.FINGERPRINT} too.",
        "loss-unlogged": (
            f"It takes --normaliser, and {metrics.LOSS} and {metrics.ADVANTAGE} over at least "
            f"{FEWEST_STEPS} steps that clip nothing and have episodes of uneven length."
        ),
        "loss-fits-loosely": _SLOPE + ", but loosely; log a whole batch's loss, unrounded.",
        "loss-is-reweighted": _SLOPE + ", but {correction} shows that its terms are reweighted.",
        "loss-fits-another": _SLOPE + ", which fits {fits[0]}, not {described}.",
        "one-data-seed": (
            f"Give the logs of two or more data seeds, with {metrics.PROMPT_LENGTH}, "
            f"{metrics.TOKENS_SO_FAR} or {metrics.FINGERPRINT}."
        ),
        "data-seeds-unnamed": (
            "They see the same data, but nothing says that their seeds differ. If they do, put "
            "them in the names, as in grpo-seed1.jsonl."
        ),
        "data-seed-not-logged": (
            "They are named for seeds {named[0]} and {named[1]}, but both log seed {logged}."
        ),
        "score-is-short": f"{{metric}} has only {{values}} of the {FEWEST_STEPS} values needed.",
    }
)


@words("metrics-unlogged")
def _metrics_unlogged(_: list[str], wanted: list[list[str]]) -> str:
    choices = " and ".join(f"{name} (or {other})" for name, other in wanted)
    return f"Log {choices}, over at least {FEWEST_STEPS} steps."


@words("batch-repeats")
def _batch_repeats(
    _: list[str],
    steps: list[int],
    times: int,
    values: dict[str, float],
    epochs: int,
    stretches: int,
) -> str:
    shown = ", ".join(f"{name} {value:.6g}" for name, value in values.items())
    text = (
        f"Steps {steps[0]}-{steps[1]} report one batch {times} times ({shown}), and --epochs is "
        f"{epochs}."
    )
    return text if stretches == 1 else f"{text} There are {stretches} such stretches."


@words("batches-are-fresh")
def _batches_are_fresh(_: list[str], names: list[str]) -> str:
    return f"No batch repeats beyond chance in {', '.join(names)}."


@words("loss-fits")
def _loss_fits(_: list[str], fits: list[str], **slope: Any) -> str:
    return f"{_SLOPE.format(**slope)}, which fits {' or '.join(fits)}."


@words("data-differ")
def _data_compared(_: list[str], metric: str, **match: Any) -> str:
    if metric == metrics.TOKENS_SO_FAR:
        metric = f"The count of prompt tokens (each rise in {metric}, less the completions')"
    if not match["steps"]:
        return f"{metric} differs between the runs."
    first, last = match["steps"]
    return (
        f"{metric} is the same in {match['same']} of {match['compared']} steps ({first}-{last}; "
        f"at first {match['first_value']:.6g})."
    )


@words("data-seed-lost")
def _data_seed_lost(runs: list[str], **match: Any) -> str:
    return f"{_data_compared(runs, **match)} Their seeds differ, so a seed did not reach the data."


@words("score-holds")
def _score_holds(_: list[str], metric: str, start: Level, end: Level, is_rising: bool) -> str:
    trend = "It is still rising." if is_rising else "The log does not show it rising now."
    return (
        f"{metric} goes from {_level(start)} to {_level(end)}, and no large fall stands out from "
        f"its noise. {trend}"
    )


# Remarks.

templates(
    {
        "log-same-config": (
            "Their configs differ in nothing but names and folders. If a setting was meant to "
            "tell them apart, it did not arrive."
        ),
    }
)
# Each cause of a step with no gradient, and what to do about it.
_CAUSES = {
    "all-succeed": ("every episode succeeds", "Train on harder tasks or starts."),
    "all-fail": ("every episode fails", "Use easier starts, a better policy or a denser reward."),
    "same-reward": ("every episode earns the same reward", "Check the reward function."),
    "flat-groups": (
        "the episodes within each group earn the same reward",
        "Sample with more noise, or use larger groups.",
    ),
    "filtered": ("the filter keeps no group", "Widen its bounds, or use larger groups."),
    "clipped": ("every ratio is clipped", "Compare the sampler's log-probs with the learner's."),
    "detached": (
        "the advantages do not reach the weights",
        "Look for frozen weights, a detached log-prob or an empty loss mask.",
    ),
    "not-finite": (
        "the gradient is NaN or infinite",
        "Look for NaN rewards or log-probs, and for overflow in half precision.",
    ),
    "unknown": (
        "the log does not show the cause",
        f"Log {metrics.HIGHEST_ADVANTAGE[0]} and {metrics.LOWEST_ADVANTAGE[0]} too.",
    ),
}
# By whether the advantages are all 0, and whether the norm is.
_SYMPTOMS = {
    (True, True): "every advantage and the gradient norm are 0",
    (True, False): "every advantage is 0",
    (False, True): "the gradient norm is 0",
    (False, False): "the reward gives no gradient",
}


@words("log-no-gradient")
def _no_gradient(_: list[str], causes: dict[str, int], **seen: Any) -> str:
    commonest = next(iter(causes))
    cause, fix = _CAUSES[commonest]
    text = (
        f"In {sum(causes.values())} of {seen['logged_steps']} steps, from step {seen['first']} to "
        f"{seen['last']}, {_SYMPTOMS[seen['no_advantage'], seen['no_norm']]}"
    )
    if len(causes) > 1:
        text += ". " + " ".join(f"In {n}, {_CAUSES[name][0]}." for name, n in causes.items())
    else:
        text += f", {'and' if commonest == 'unknown' else 'because'} {cause}."
    if commonest in ("detached", "unknown") and seen["rounding"]:
        text += f" If the log rounds {seen['norm']}, it may only be under {seen['rounding']}."
    return f"{text} {fix}"


def _rose(reward: dict[str, Any]) -> str:
    return f"{reward['metric']} rose from {_level(reward['start'])} to {_level(reward['end'])}"


@words("log-always-zero")
def _always_zero(_: list[str], metric: str, values: int, reward: dict[str, Any] | None) -> str:
    text = f"{metric} is 0 at all {values} logged steps."
    if reward:
        text += f" Meanwhile {_rose(reward)}, so the reward may pay for something else."
    return f"{text} grpo-probe run on the same policy and env looks for the cause."


@words("log-reward-against-success")
def _against(_: list[str], metric: str, high: Level, low: Level, reward: dict[str, Any]) -> str:
    return (
        f"{metric} fell from {_level(high)} to {_level(low)}, while {_rose(reward)}. The reward "
        "may pay for something other than the task. Keep the weights from before the fall."
    )


@words("log-decline")
@words("log-collapse")
def _fall(
    _: list[str],
    metric: str,
    high: Level,
    low: Level,
    onset: Level,
    end: Level | None,
    has_recovered: bool,
    has_reward_risen: bool,
    is_early: bool,
) -> str:
    text = (
        f"{metric} falls from {_level(high)} to {_level(low)}. It is over halfway down "
        f"{_when(onset['steps'])} ({_number(onset['mean'])})."
    )
    if end is not None:
        text += f" It {'has come back to' if has_recovered else 'ends at'} {_level(end)}."
    if has_reward_risen:
        return text  # the training works, and another remark says on what
    if is_early:
        text += (
            " The fall comes in the first steps, so check the learning rate, any untrained "
            "critic, and that training samples and normalises as evaluation does."
        )
    elif not has_recovered:
        text += " Rule out the harness before you blame the method."
    return text


@words("log-plateau")
def _plateau(_: list[str], metric: str, start: Level | None, flat: Level, most_gain: float) -> str:
    bound = f"over those steps it gains at most {_number(most_gain)}, with 95% confidence"
    if start is None:
        return (
            f"{metric} has not risen, with a mean of {_level(flat)}: {bound}. Check that the "
            "weights change, and that episodes differ in their reward."
        )
    return (
        f"{metric} rose from {_level(start)} to {_level(flat)}, and has stopped rising: {bound}. "
        "More steps with the same settings may gain little."
    )


@words("log-config")
def _config(_: list[str], differences: dict[str, list[str]], is_one_arm: bool) -> str:
    pairs = (f"{key} ({ours} against {theirs})" for key, (ours, theirs) in differences.items())
    listed = first_few(pairs, most=12)
    if is_one_arm:
        return f"They are seeds of one arm, yet their configs differ in {listed}."
    return f"Their configs differ in {listed}. Check that you meant each difference."


@words("log-shared-seed")
def _shared_seed(runs: list[str], seed: int | None, match: dict[str, Any]) -> str:
    evidence = _data_compared(runs, **match)
    if match["steps"]:
        return f"{evidence} That is as it should be if they share a seed on purpose."
    return f"{evidence} Both have seed {seed}, so something else also picks their data."


@words("log-paired-seeds")
def _paired_seeds(_: list[str], metric: str, over: list[int], by_seed: dict[str, float]) -> str:
    shown = first_few((f"{size:+.3g} for seed {seed}" for seed, size in by_seed.items()), most=12)
    text = f"In {metric} {_when(over)}, the second less the first is {shown}."
    sizes = list(by_seed.values())
    if len(sizes) > 1:
        text += f" The mean is {sum(sizes) / len(sizes):+.3g}."
    if min(sizes) < 0 < max(sizes):
        text += " The sign changes with the seed."
    return text


@words("log-unpaired-seeds")
def _unpaired_seeds(_: list[str], seeds: list[int]) -> str:
    return f"These seeds ran in one arm only, and cannot be paired: {first_few(seeds)}."
