"""What a command asks of a run: its own flags, over what the run folder was asked before."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.plan_file import keys_in, load_settings, settings_over
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.store import files
from grpo_probe.probe.store.files import HowItRan
from grpo_probe.probe.store.folders import default_folder
from grpo_probe.probe.store.migrations import plan_as_it_began
from grpo_probe.probe.store.writing import RUN_FOLDER, BesidePlan
from grpo_probe.probe.trainers import load_trainer_config
from grpo_probe.probe.trainers.config import TrainerConfig


class RunRequest(NamedTuple):
    plan: Plan
    execution: Execution
    folder: Path
    trainer_config: TrainerConfig | None
    record: HowItRan
    remembered: dict[str, Any]  # the settings that only an earlier command gave

    @property
    def files(self) -> BesidePlan:
        """What the folder keeps of this request, besides the plan."""
        return {files.EXECUTION_FILE: self.record, files.TRAINER_CONFIG_FILE: self.trainer_config}


def plan_and_execution(source: Path | None, flags: Mapping[str, Any]) -> tuple[Plan, Execution]:
    """The source is a plan file, or a run folder, which stands for its own plan and its `out`."""
    if source is not None and source.is_dir():
        return settings_over(files.load_plan(source).plan, {"out": source, **flags})
    plan, execution = load_settings(source, flags)
    if execution.out is not None and (execution.out / files.PLAN_FILE).is_file():
        plan = plan_as_it_began(files.load_plan(execution.out).plan, plan, flags)
    return plan, execution


def request_for(source: Path | None, flags: Mapping[str, Any]) -> RunRequest:
    """Read a command as if the earlier commands' flags were given again, before its own."""
    plan, now = plan_and_execution(source, flags)
    folder = now.out or default_folder(RUN_FOLDER, plan)
    earlier_run = _earlier_run(source, folder, plan)
    earlier = files.load_how_it_ran(earlier_run) if earlier_run else HowItRan()
    remembered = _still_asked(earlier, now, flags)
    if earlier_run and files.load_plan(earlier_run).plan.reward != plan.reward:
        remembered.pop("best_reward", None)
    values = {key: getattr(now, key) for key in now.model_fields_set} | remembered
    origins = dict.fromkeys(remembered, (earlier_run or folder) / files.EXECUTION_FILE)
    execution = Execution.checked(values, origins)

    record = HowItRan.of(execution)
    record.flags = [key for key in record.asked if key in flags or key in earlier.flags]
    config = load_trainer_config(execution.trainer_config, plan.trainer)
    keys = {*flags, *earlier.named, *(config.plan if config else ())}
    if source is not None and source.is_file():
        keys |= keys_in(source)
    record.named = sorted(keys & {"effect", "reward"})
    if earlier_run and plan.goal is None:
        plan = plan.model_copy(update={"goal": files.load_plan(earlier_run).plan.goal})
    if config is not None:
        record.train_episodes = record.train_episodes or config.episodes_at(plan.draws)
        record.train_batch = record.train_batch or config.batch_at(plan.draws)
    elif earlier_run and files.load_plan(earlier_run).plan.trainer == plan.trainer:
        config = files.load_stored_config(earlier_run)
    record.train_episodes = record.train_episodes or earlier.train_episodes
    record.train_batch = record.train_batch or earlier.train_batch
    return RunRequest(plan, execution, folder, config, record, remembered)


def _earlier_run(source: Path | None, folder: Path, plan: Plan) -> Path | None:
    """The folder whose commands count. Another plan that never got a row has no say."""
    is_a_run = (folder / files.PLAN_FILE).is_file()
    if is_a_run and (RUN_FOLDER.has_results(folder) or files.load_plan(folder).plan == plan):
        return folder
    return source if source is not None and source.is_dir() else None


def _still_asked(earlier: HowItRan, now: Execution, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier settings that this command leaves standing.

    A plan file that `init` wrote spells out its defaults, so it does not undo an earlier flag.
    """
    replaced = {key for key in now.model_fields_set if key in flags or key not in earlier.flags}
    # Stages need reads, so of these two the later request wins.
    if now.until_sure and earlier.asked.get("learnability") == "off":
        replaced.add("learnability")
    if now.learnability == "off" and "learnability" in replaced:
        replaced.add("until_sure")
    return {key: value for key, value in earlier.asked.items() if key not in replaced}
