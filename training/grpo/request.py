"""What `train` is asked to do: its flags, over what its folder was asked, over its source."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from grpo_probe.errors import InputError
from grpo_probe.live import is_live
from grpo_probe.policies.trained import refuse_untrusted_base, refuse_untrusted_code
from grpo_probe.probe.analysis.advice.next_step import recipe_of
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.measure.goal import RATES
from grpo_probe.probe.analysis.results import Choice, Reads
from grpo_probe.probe.methods import METHODS, methods_for, with_gradient
from grpo_probe.probe.plan.env_kwargs import format_suite
from grpo_probe.probe.plan.execution import Execution, refuse_unused
from grpo_probe.probe.plan.plan_file import load_settings, settings_over
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store.files import HowItRan, load_how_it_ran, load_plan, load_stored_config
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.store.training import PROBE_FILE, has_results, is_training_folder
from grpo_probe.probe.trainers import TRAINERS, load_trainer_config
from grpo_probe.probe.trainers.config import TrainerConfig
from grpo_probe.settings import as_tuple, given
from grpo_probe.training.grpo.folder import FrozenTraining, KeptFlag, load_training
from grpo_probe.training.grpo.settings import TrainSettings


class Request(NamedTuple):
    settings: TrainSettings
    plan: Plan
    execution: Execution
    budget: dict[str, Any]  # train_episodes, train_batch and best_reward, where they are known
    trainers_update: dict[str, Any]  # what the user's config says of its loss and clips
    kept_flags: dict[KeptFlag, Any]
    run: Path | None  # the source, if that is a run folder
    stored: FrozenTraining | None  # the training that it goes on with


def read_request(source: Path | None, keywords: Mapping[str, Any]) -> Request:
    """The source is a run folder, a plan file or a training folder. Nothing is loaded or run."""
    flags = given(keywords)
    refuse_unused("train", flags)
    resumed = source if source is not None and is_training_folder(source) else None
    run = source if source is not None and source.is_dir() and resumed is None else None
    stored = _stored_training(resumed, flags.get("out"))
    if stored is not None:
        flags = _over_stored(flags, stored)
    settings = TrainSettings.take_from(flags)
    if settings.learning_rate is not None:
        settings = settings.model_copy(update={"target_kl": None})
    if run is not None:
        settings = _with_the_runs_advice(settings, flags, run, stored)

    if settings.cell is not None:
        flags["cells"] = settings.cell
    if resumed is not None:
        plan, execution = _plan_of_training(resumed, flags, settings.cell)
    elif run is not None:
        plan, execution = settings_over(load_plan(run).plan, flags)
    else:
        plan, execution = load_settings(source, flags)
        if "out" not in flags:  # a plan file's `out` is meant for its run folder
            execution = execution.model_copy(update={"out": None})

    config = load_trainer_config(execution.trainer_config, plan.trainer)
    budget = _budget(plan, execution, config, stored, run)
    if config is None and run is not None:
        config = load_stored_config(run)
    has_filter = plan.trainer and TRAINERS[plan.trainer].is_filtered(plan.reward == "success")
    is_filter_off = config is not None and config.success_band is None
    if has_filter and not is_filter_off and "preset" not in settings.model_fields_set:
        settings = settings.model_copy(update={"preset": plan.trainer})
    if run is not None:
        settings = _watching_the_rest(settings, plan, load_plan(run).plan)
    kept_flags = {key: flags[key] for key in get_args(KeptFlag) if key in flags}
    update = config.update if config else {}
    return Request(settings, plan, execution, budget, update, kept_flags, run, stored)


def _budget(
    plan: Plan,
    execution: Execution,
    config: TrainerConfig | None,
    stored: FrozenTraining | None,
    run: Path | None,
) -> dict[str, Any]:
    """Each setting from the first that has it: the flags, the config, the folder, the run."""
    keys = {"train_episodes", "train_batch", "best_reward"}
    of_run = (load_how_it_ran(run) if run else HowItRan()).model_dump(include=keys)
    if run and load_plan(run).plan.reward != plan.reward:
        del of_run["best_reward"]
    of_config = {}
    if config is not None:
        of_config["train_episodes"] = config.episodes_at(plan.draws)
        of_config["train_batch"] = config.batch_at(plan.draws)
    of_folder = stored.model_dump(include=keys) if stored else {}
    sources = of_run, of_folder, of_config, execution.model_dump(include=keys)
    return {key: value for each in sources for key, value in each.items() if value is not None}


def _stored_training(resumed: Path | None, out: object) -> FrozenTraining | None:
    folder = Path(out).expanduser() if isinstance(out, str | Path) else None
    if resumed is not None:
        if folder is not None and folder.resolve() != resumed.resolve():
            raise InputError(
                f"out: the training in {resumed} goes on in that folder, so leave out --out. To "
                f"train its weights anew, name {resumed / PROBE_FILE}, which runs its code."
            )
        return load_training(resumed)
    if folder is not None and is_training_folder(folder) and has_results(folder):
        return load_training(folder)
    return None


def _over_stored(flags: dict[str, Any], stored: FrozenTraining) -> dict[str, Any]:
    """The flags, and the stored values of those left out. No flag takes a result away."""
    earlier = stored.settings.model_dump()
    if "target_kl" in flags:  # a stored rate would override it
        del earlier["learning_rate"]
    if "cells" in flags:
        del earlier["cell"]
    merged = {str(key): value for key, value in stored.kept_flags.items()} | earlier | flags
    merged["watch"] = (*stored.settings.watch, *as_tuple(flags.get("watch", ())))
    if stored.settings.control:
        merged["control"] = True
    if not stored.settings.skip_anchor:
        merged["skip_anchor"] = False
    return merged


def _plan_of_training(
    folder: Path, flags: dict[str, Any], cell: str | None
) -> tuple[Plan, Execution]:
    """A training folder is data, so it can neither ask for code nor consent to it."""
    stored = load_training(folder).plan.model_copy(update={"trust_remote_code": False})
    if cell is not None:  # its name may begin with its policy's, but this plan has only one
        flags = flags | {"cells": cell.rpartition("/")[2]}
    plan, execution = settings_over(stored, flags | {"out": folder})
    if not plan.trust_remote_code:
        refuse_untrusted_code(folder, plan.model_dump(exclude=set(flags)))
        for policy in plan.policy:
            refuse_untrusted_base(policy)
    return plan, execution


def _with_the_runs_advice(
    settings: TrainSettings, flags: dict[str, Any], run: Path, stored: FrozenTraining | None
) -> TrainSettings:
    """Take the cell, the reward and the recipe from a run, where no flag gives them.

    The reward and the draws are added to `flags`. A training that has begun keeps its own.
    """
    planned = load_plan(run).plan
    if stored is not None:
        for key in "reward", "goal", "draws":
            own = stored.plan.model_dump()[key]
            if own is not None and own != planned.model_dump()[key] and not is_live(own):
                flags.setdefault(key, own)
        return settings
    reward = flags.get("reward")
    try:
        is_a_name = isinstance(reward, str) and not is_live(reward)
        table = load_runs(run, reward=reward if is_a_name else None)
        if reward is not None:
            table = replace(table, named=table.named | {"reward"})
        analysis = analyse(replace(table, goal=flags.get("goal", table.goal)))
    except InputError:  # the run lacks that reward or goal, so it has no advice on it
        if reward is None and "goal" not in flags:
            raise
        analysis = analyse(load_runs(run))
        return settings if settings.cell else _as_advised(settings, analysis.reads)
    if settings.cell is None:
        settings = _as_advised(settings, analysis.reads)
    evidence = analysis.evidence
    if evidence.reward != table.reward:
        flags["reward"] = evidence.reward
        effect = flags.get("effect")
        if evidence.reward in RATES and isinstance(effect, int | float) and effect >= 1:
            del flags["effect"]  # no rate can gain so much, so it was meant for the plan's reward
    choice = Choice(cell=settings.cell or "", method=settings.method)
    if choice.method not in evidence.summaries.get(choice.cell, {}) or not evidence.learnability:
        return settings
    recipe = recipe_of(evidence, choice)
    if "groups" in settings.model_fields_set:
        return settings
    flags.setdefault("draws", recipe.draws)
    return settings.model_copy(update={"groups": recipe.groups})


def _watching_the_rest(settings: TrainSettings, plan: Plan, probed: Plan) -> TrainSettings:
    """The settings, watching the tasks that were probed but are not trained on."""
    watch = list(settings.watch)
    for key, values in probed.suite.items():
        others = [each for each in values if each not in plan.suite.get(key, values)]
        if others and format_suite(key, others) not in watch:
            watch.append(format_suite(key, others))
    return settings.model_copy(update={"watch": tuple(watch)})


def _as_advised(settings: TrainSettings, reads: Reads) -> TrainSettings:
    """The settings with the first cell that the run's advice, or else its verdict, can offer."""
    methods = (
        {settings.method} if "method" in settings.model_fields_set else set(with_gradient(METHODS))
    )
    advice = reads.advice
    if advice.basis == "learnability":
        choices = advice.order if advice.order else [advice.leading]
        for choice in choices:
            if choice is not None and choice.method in methods:
                return settings.model_copy(update=dict(choice))
    for name in reads.verdict.order:
        usable = methods_for(reads.cells[name].family, reads.cells[name].has_log_prob)
        if "method" not in settings.model_fields_set or settings.method in usable:
            return settings.model_copy(update={"cell": name})
    return settings
