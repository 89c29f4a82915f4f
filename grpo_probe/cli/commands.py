"""The commands. Each imports what it needs only when it runs, so that `--help` stays quick."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel, Field

from grpo_probe.cli.flags import Flag
from grpo_probe.errors import InputError, StoppedError
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.probe.importers.settings import ColumnSettings
from grpo_probe.probe.plan.execution import (
    UNUSED_BY,
    FolderSettings,
    LearnabilitySettings,
    LongRunSettings,
    WorkerSettings,
)
from grpo_probe.probe.plan.settings import (
    EpisodeSettings,
    JudgingSettings,
    NumericalSettings,
    SamplingSettings,
)
from grpo_probe.probe.plan.training_budget import TrainingBudget
from grpo_probe.probe.read_settings import ReadSettings
from grpo_probe.settings import Settings, setting
from grpo_probe.sim.start import Start
from grpo_probe.text import printable
from grpo_probe.training.audit.settings import AuditSettings
from grpo_probe.training.grpo.settings import EvaluationSettings, UpdateSettings

if TYPE_CHECKING:
    from grpo_probe.probe.analysis.compare.results import ComparedEvaluations
    from grpo_probe.probe.analysis.results import Reads
    from grpo_probe.probe.progress import Progress

Shown = TypeVar("Shown", bound=BaseModel)


Sections: TypeAlias = Mapping[str, Sequence[type[Settings]]]  # by their title in the help


class Command(NamedTuple):
    function: Callable[..., int]  # it takes the flags as keywords, and returns the exit status
    sections: Sections
    most_used: Sequence[str]

    def flags(self) -> dict[str, list[Flag]]:
        """The command's flags by their title in the help, with the most used ones first."""
        declared: dict[str, tuple[str, type[Settings]]] = {}
        for title, sections in self.sections.items():
            for section in sections:
                declared |= {k: (title, section) for k in section.model_fields if k not in declared}
        groups = {"most used": [Flag(declared.pop(key)[1], key) for key in self.most_used]}
        for key, (title, section) in declared.items():
            if key not in UNUSED_BY.get(self.function.__name__, ()):
                groups.setdefault(title, []).append(Flag(section, key))
        return {title: flags for title, flags in groups.items() if flags}


COMMANDS: dict[str, Command] = {}


def _command(sections: Sections, most_used: str = "") -> Callable[[Callable[..., int]], None]:
    """Register a function as a command that takes these settings as flags."""

    def register(function: Callable[..., int]) -> None:
        COMMANDS[function.__name__] = Command(function, sections, most_used.split())

    return register


_PLAN: Sections = {
    "episode": [EpisodeSettings],
    "sampler": [SamplingSettings],
    "reward and threshold": [JudgingSettings],
    "policy loading": [LoadSettings],
    "numerical": [NumericalSettings],
    "trainer": [TrainingBudget],
}
_MACHINE: Sections = {"machine": [WorkerSettings, FolderSettings, LongRunSettings]}


class _Json(Settings):
    as_json: bool = setting(False, "Print the result as JSON.")


class _PlanFile(Settings):
    plan: Path | None = setting(
        None,
        "A plan file, or a run folder to go on with. The flags override its plan. Without one, the "
        "registered plan.",
        "positional",
        metavar="[PLAN.toml|RUN]",
    )


class _Estimate(Settings):
    estimate: bool = setting(False, "Only time a few episodes, and project the time of each cell.")


@_command(
    {
        **_PLAN,
        "learnability": [LearnabilitySettings],
        **_MACHINE,
        "output": [_PlanFile, _Estimate, _Json],
    },
    most_used="policy env trainer_config suite goal reward effect until_sure estimate out",
)
def run(
    plan: Path | None = None, estimate: bool = False, as_json: bool = False, **settings: Any
) -> int:
    """Run a plan's episodes and say whether to train, which cell first, and by which method."""
    from grpo_probe import api
    from grpo_probe.charts.terminal import print_estimate
    from grpo_probe.probe.store.files import REPORT_FILE

    if estimate:
        with _progress_on_stderr() as progress:
            projection = api.estimate(plan, settings, progress)
        _show(projection, print_estimate, as_json)
        return 0
    with _progress_on_stderr() as progress:
        reads, folder = api.run_with_progress(plan, settings, progress)
    status = _show_reads(reads, as_json, [folder], folder / REPORT_FILE)
    if status == 0 and (reads.not_run or reads.unfinished_stages):
        return StoppedError.exit_status
    return status


@_command(
    {**_PLAN, **_MACHINE, "output": [_PlanFile, _Json]},
    most_used="policy env env_kwargs trainer_config suite cells device dtype accept_noise_floor "
    "workers",
)
def verify(plan: Path | None = None, as_json: bool = False, **settings: Any) -> int:
    """Prove that the policy's noise is the only source of spread, or find where it is not."""
    from grpo_probe.api import verify_with_progress
    from grpo_probe.charts.terminal import print_verification

    with _progress_on_stderr() as progress:
        verification = verify_with_progress(plan, settings, progress)
    _show(verification, print_verification, as_json)
    return int(not verification.passed)


class _Paths(Settings):
    paths: tuple[Path, ...] = setting(
        ...,
        "Run folders, or CSV, TSV, JSON, JSONL and Parquet files of up to 1 GiB in all.",
        "positional",
        metavar="PATH",
    )


@_command(
    {"table": [ColumnSettings], "advice": [ReadSettings], "output": [_Paths, _Json]},
    most_used="reward effect train_episodes trainer trainer_config seed_column cell_column "
    "success_column report as_json",
)
def read(paths: Sequence[Path] = (), as_json: bool = False, **settings: Any) -> int:
    """Give the advice again from run folders or tables, or compare evaluations."""
    from grpo_probe import api
    from grpo_probe.probe.store.files import run_folder_of

    reads, folders = api.read(*paths, **settings), list(filter(None, map(run_folder_of, paths)))
    return _show_reads(reads, as_json, folders, settings.get("report"))


class _Replay(Settings):
    run: Path = setting(..., "A run folder, or a training folder.", "positional", metavar="FOLDER")
    cell: str | None = setting(None, "In a run: the group's cell.", metavar="NAME")
    seed: int | None = setting(None, "In a run: the group's seed.")
    task: str | None = setting(None, "The task to film, if there is a suite.", metavar="NAME")
    out: Path | None = setting(
        None, "The film, as .mp4 or .gif. By default it goes into the folder.", metavar="FILE"
    )
    trust_remote_code: bool = setting(False, "Run the code that somebody else's training names.")


@_command({"replay": [_Replay]})
def replay(**flags: Any) -> int:
    """Film one group of a run, or a training's policy before and after."""
    from grpo_probe.charts.replay import film_group, film_training
    from grpo_probe.probe.store.training import is_training_folder

    asked, log = _Replay.checked(flags), partial(print, flush=True)
    if is_training_folder(asked.run):
        if asked.cell is not None or asked.seed is not None:
            raise InputError(f"{asked.run} is a training, so leave out --cell and --seed.")
        out = film_training(asked.run, asked.task, asked.trust_remote_code, asked.out, log)
    elif asked.cell is None or asked.seed is None:
        raise InputError(f"{asked.run} holds no training. For a run, give --cell and --seed.")
    else:
        start = Start(asked.seed, asked.task)
        out = film_group(asked.run, asked.cell, start, asked.out, log)
    print(f"Wrote {out}")
    return 0


class _Source(Settings):
    source: Path | None = setting(
        None,
        "A run folder or a plan file, or a training folder to go on with. The flags override it.",
        "positional",
        metavar="[RUN|PLAN.toml|TRAINING]",
    )


class _TrainingEstimate(Settings):
    estimate: bool = setting(
        False, "Only time one step, and project the episodes, the time and the memory."
    )


@_command(
    {
        "update": [UpdateSettings],
        "evaluation": [EvaluationSettings],
        **_PLAN,
        **_MACHINE,
        "output": [_Source, _TrainingEstimate, _Json],
    },
    most_used="cell method steps groups control held_out_seeds effect train_episodes estimate out",
)
def train(
    source: Path | None = None, estimate: bool = False, as_json: bool = False, **settings: Any
) -> int:
    """Train one cell with GRPO or FPO for a short while, and measure its gain on held-out seeds."""
    from grpo_probe import api
    from grpo_probe.charts.learning import print_training_estimate
    from grpo_probe.charts.screen import print_screen
    from grpo_probe.charts.words.pilot_screen import pilot_screen
    from grpo_probe.probe.store.training import REPORT_FILE
    from grpo_probe.training.grpo.folder import load_training

    if estimate:
        with _progress_on_stderr() as progress:
            projection = api.estimate_training(source, settings, progress)
        _show(projection, print_training_estimate, as_json)
        return 0
    with _progress_on_stderr() as progress:
        result, folder = api.train_with_progress(source, settings, progress)
    screen = pilot_screen(result, load_training(folder).plan)
    _show(result, lambda _: print_screen(screen, folder / REPORT_FILE), as_json)
    if not result.passed:
        return 1
    return StoppedError.exit_status if result.stopped_by == "budget" else 0


class _Logs(Settings):
    logs: tuple[Path, ...] = setting(
        ...,
        "Console logs, TensorBoard folders, JSONL, CSV exports, or training or checkpoint folders. "
        "Give one for each run, with its data seed in its name, as in grpo-seed1.log. Add the "
        "probe's run folder to begin from its forecast.",
        "positional",
        metavar="LOG",
    )


@_command({"log": [_Logs, AuditSettings], "output": [_Json]})
def audit(logs: Sequence[Path] = (), as_json: bool = False, **settings: Any) -> int:
    """Say where a running training will end, and whether it is healthy, from its logs."""
    from grpo_probe import api
    from grpo_probe.charts.screen import print_screen
    from grpo_probe.charts.words.audit_screen import audit_screen

    result = api.audit(*logs, **settings)
    _show(result, lambda _: print_screen(audit_screen(result), settings.get("report")), as_json)
    return int(not result.passed)


class _Init(Settings):
    path: Path = setting(Path("plan.toml"), "The file to create.", "positional", metavar="[PATH]")


@_command({"file": [_Init]})
def init(**flags: Any) -> int:
    """Write the registered plan as a commented file to edit."""
    from grpo_probe.probe.plan.plan_file import plan_template

    path = _Init.checked(flags).path
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(plan_template())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name another file.") from None
    print(f"Wrote the plan. Edit it, then: grpo-probe run {shlex.quote(str(path))}")
    return 0


class _Demos(Settings):
    out: Path = setting(
        Path("runs/demos"), "The dataset's folder, which must be new.", metavar="DIR"
    )
    episodes: Annotated[int, Field(ge=1)] = setting(50, "How many successful episodes to record.")
    first_seed: Annotated[int, Field(ge=0)] = setting(
        1000, "The first episode's seed. Keep these seeds clear of those that you will probe."
    )
    image_size: Annotated[int, Field(ge=64, le=2048, multiple_of=2)] = setting(
        224, "The side of the top and wrist images, in pixels. The video encoder needs it even."
    )


@_command({"recording": [_Demos]})
def demos(**flags: Any) -> int:
    """Record the scripted expert on the pick-place task as a LeRobotDataset."""
    asked = _Demos.checked(flags)
    from grpo_probe.training.recording import REPO_ID, record_demos

    with _progress_on_stderr() as progress:
        record_demos(asked.out, asked.episodes, asked.first_seed, asked.image_size, progress.log)
    print(f"Wrote {asked.out}. Give it to lerobot-train as --dataset.root, with ", end="")
    print(f"--dataset.repo_id={REPO_ID}.")
    return 0


@contextmanager
def _progress_on_stderr() -> Iterator["Progress"]:
    """Show progress, and keep whatever a policy or a native library prints out of the result."""
    from grpo_probe.charts.progress import show_progress

    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), show_progress() as progress:
            yield progress
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _show(result: Shown, print_for_people: Callable[[Shown], None], as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print_for_people(result)


def _show_reads(
    reads: "Reads | ComparedEvaluations", as_json: bool, folders: list[Path], report: Path | None
) -> int:
    """Print the reads, and return the exit status that they call for."""
    from grpo_probe.charts.evaluation_terminal import print_evaluations
    from grpo_probe.charts.screen import print_screen
    from grpo_probe.charts.words.probe_screen import probe_screen
    from grpo_probe.probe.analysis.results import Reads

    if isinstance(reads, Reads):
        _show(reads, lambda each: print_screen(probe_screen(each, folders), report), as_json)
        warnings = [*reads.advice.notes_at("warning"), *reads.other_warnings]
    else:
        _show(reads, partial(print_evaluations, report=report), as_json)
        warnings = reads.evaluations.notes
    if as_json:
        for note in warnings:
            print(f"Warning: {printable(note.text)}", file=sys.stderr)
    return int(isinstance(reads, Reads) and reads.advice.decision == "invalid")
