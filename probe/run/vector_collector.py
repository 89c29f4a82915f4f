"""Keep a run's vectors whole: decide what each cell collects, and which episodes must run again."""

import json
from collections.abc import Mapping
from functools import partial

import numpy as np

from grpo_probe.arrays import Array, Digest
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Coverage, Recipe
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Engine
from grpo_probe.probe.rollout.episode import TRIES, Job, jobs_of
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.store import vectors
from grpo_probe.probe.store.files import COLLECTION_FILE
from grpo_probe.probe.store.vector_notes import load_coordinates, save_coordinates
from grpo_probe.probe.store.writing import RunWriter
from grpo_probe.probe.table import VectorKey, vector_key
from grpo_probe.text import counted


class Collecting:
    """Making it repairs the run's vector files, and sets aside those that cannot be added to."""

    def __init__(
        self, engine: Engine, run: RunWriter, execution: Execution, progress: Progress
    ) -> None:
        self._engine, self._run, self._progress = engine, run, progress
        self._is_explicit = "learnability" in execution.model_fields_set
        # Episodes that have their rows run again for other vectors only if the user asks.
        self._is_asked_for = self._is_explicit or execution.until_sure
        self._coordinates = load_coordinates(run.folder) if run.done else {}
        self._trials: dict[str, str | None] = {}  # by policy: the error, if there was one
        self._stored: dict[tuple[str, str], set[VectorKey]] = {}  # by cell and read
        self._left_behind: dict[str, list[str]] = {}  # reads that new episodes would not get
        self._digests: dict[str, str] = {}  # by cell, of its coordinates
        self.recipes: dict[str, Recipe] = {}
        if run.collection.is_recovered:
            progress.log(f"{COLLECTION_FILE} was missing or damaged, so it is written again.")
            self._is_asked_for = True
        on_offer = engine.apply(partial(_recipes_for, execution=execution))
        most = max(execution.max_seeds * execution.until_sure, run.collection.max_seeds or 0)
        run.collection = run.collection.model_copy(update={"max_seeds": most or None})
        for cell in (cell for cell in run.frozen.cells if cell.is_stochastic):
            self._take_up(cell, on_offer[cell.name])
        if run.collection.methods or run.collection.is_recovered or run.frozen.collects_vectors:
            run.update_collection(is_recovered=False)

    def lacks_a_vector(self, job: Job) -> bool:
        """Whether an episode that has its row must run again."""
        name, key = job.cell.name, vector_key(job.start, job.draw)
        if not (job.is_in_a_group and self._run.frozen.can_recompute(name)):
            return False
        return any(key not in self._stored[name, read] for read in self.recipes[name].reads)

    def before_new_episodes(self, cell: str) -> None:
        if names := self._left_behind.pop(cell, []):
            self._set_aside(cell, names)

    def store(self, job: Job, made: Mapping[str, Array | str]) -> None:
        """Call this before the row is stored, so that no kill leaves a row without its vectors."""
        cell, key = job.cell.name, vector_key(job.start, job.draw)
        for name, vector in made.items():
            if isinstance(vector, str):
                if name not in self._run.collection.errors.get(cell, {}):
                    self._progress.log(f"Warning: {job} has no {name} vector ({vector}).")
                    self._run.update_collection(errors=self._errors_with(cell, name, vector))
            elif key not in self._stored[cell, name] or not self._run.frozen.can_recompute(cell):
                header = self._header(cell, name, len(vector))
                vectors.append_vector(self._run.folder, header, key, vector)
                self._stored[cell, name].add(key)

    def _take_up(self, cell: Cell, offer: Recipe) -> None:
        run, stored = self._run, self._run.collection.reads_of(cell.name)
        seeds = sorted({*run.frozen.plan.seeds, *run.collection.added_seeds(cell.name)})
        jobs = [j for j in jobs_of([cell], run.frozen.plan.starts_at(seeds)) if j.is_in_a_group]
        done = {vector_key(job.start, job.draw) for job in jobs if job.key in run.done}
        files = {name: vectors.load_vectors(run.folder, cell.name, name) for name in METHODS}
        is_whole = len(done) == len(jobs) and all(done <= files[n].vectors.keys() for n in stored)
        can_rerun = not done or run.frozen.can_recompute(cell.name)
        may_start_anew = not done or (can_rerun and self._is_asked_for)
        reads: dict[str, Coverage] = {}
        for name, offered in offer.reads.items():
            if files[name].is_outdated:
                if may_start_anew or (can_rerun and not is_whole):
                    reads[name] = offered
            elif name in stored and done:
                is_too_thin = self._is_explicit and not stored[name].covers(offered)
                reads[name] = offered if may_start_anew and is_too_thin else stored[name]
            elif may_start_anew:
                reads[name] = offered
        self._left_behind[cell.name] = [name for name in stored if name not in reads]
        run.collection = run.collection.with_reads({cell.name: stored | reads} if reads else {})
        # A read that has failed must not hold up a user who asks to do without it.
        failed = [n for n in stored if n not in offer.reads and _has_failed(files[n], done)]
        failed = failed if self._is_explicit and offer.reads else []
        self._set_aside(cell.name, failed)
        without = [
            n for n in (*run.collection.set_aside.get(cell.name, []), *failed) if n not in reads
        ]
        set_aside = run.collection.set_aside | {cell.name: without}
        run.collection.set_aside = {name: each for name, each in set_aside.items() if each}
        if can_rerun:
            errors = run.collection.errors
            own = {
                name: text for name, text in errors.get(cell.name, {}).items() if name not in reads
            }
            run.collection.errors = errors | {cell.name: own}
        self.recipes[cell.name] = self._with_coordinates(cell, offer._replace(reads=reads))
        for name in self.recipes[cell.name].reads:
            self._stored[cell.name, name] = self._mended(cell.name, name, files[name])
        if lacking := sum(job.key in run.done and self.lacks_a_vector(job) for job in jobs):
            self._progress.log(f"{cell.name} runs {counted(lacking, 'episode')} again for vectors.")

    def _with_coordinates(self, cell: Cell, recipe: Recipe) -> Recipe:
        """If they cannot be chosen, the gradient reads get that error in place of vectors."""
        if not (gradients := with_gradient(recipe.reads)):
            return recipe
        place = str(self._run.frozen.plan.policies.index(cell.policy))
        if place not in self._coordinates and place not in self._trials:
            self._trials[place] = self._choose_coordinates(place, cell, recipe)
        if error := self._trials.get(place):
            for name in gradients:
                self._run.collection.errors = self._errors_with(cell.name, name, error)
            return recipe._replace(
                reads={n: c for n, c in recipe.reads.items() if n not in gradients}
            )
        return recipe._replace(coordinates=self._coordinates.get(place))

    def _choose_coordinates(self, place: str, cell: Cell, recipe: Recipe) -> str | None:
        for _ in range(TRIES):
            found = self._engine.apply(partial(_trial_coordinates, cell=cell, recipe=recipe))
            if not isinstance(found, str):
                if found is not None:
                    self._coordinates[place] = found
                    save_coordinates(self._run.folder, self._coordinates)
                return None
            self._progress.log(f"Warning: a trial gradient of {cell.name} failed ({found}).")
        return str(found)

    def _mended(self, cell: str, name: str, file: vectors.VectorFile) -> set[VectorKey]:
        """The episodes whose stored vectors can stay. The others are taken out of the file."""
        if file.is_damaged:
            self._progress.log(f"The {name} vectors of {cell} were damaged, and are repaired.")
        if file.header is None or file.header != self._header(cell, name, file.header.size):
            vectors.delete_vectors(self._run.folder, cell, name)
            return set()
        if file.is_damaged:
            vectors.rewrite_vectors(self._run.folder, file.header, file.vectors)
        return set(file.vectors)

    def _header(self, cell: str, name: str, size: int) -> vectors.Header:
        recipe = self.recipes[cell]
        header = vectors.Header(cell=cell, method=name, size=size, coverage=recipe.reads[name])
        if not METHODS[name].takes_gradient or recipe.coordinates is None:
            return header
        if cell not in self._digests:
            self._digests[cell] = Digest().add(np.array(json.dumps(recipe.coordinates))).text()
        return header.model_copy(update={"coordinates": self._digests[cell]})

    def _set_aside(self, cell: str, names: list[str]) -> None:
        """Their files stay, so that a later run can complete them."""
        stored = self._run.collection.reads_of(cell)
        if names := [name for name in names if name in stored]:
            self._progress.log(f"{cell} goes on without its reads {', '.join(names)}.")
            kept = {name: each for name, each in stored.items() if name not in names}
            self._run.collection = self._run.collection.with_reads({cell: kept})
            self._run.update_collection()

    def _errors_with(self, cell: str, name: str, error: str) -> dict[str, dict[str, str]]:
        errors = self._run.collection.errors
        return errors | {cell: errors.get(cell, {}) | {name: error}}


def _has_failed(file: vectors.VectorFile, done: set[VectorKey]) -> bool:
    return not (done <= file.vectors.keys() and any(each.any() for each in file.vectors.values()))


# These two run where the stack is, and load torch only there.


def _recipes_for(stack: Stack, execution: Execution) -> dict[str, Recipe]:
    from grpo_probe.probe.rollout.recipes import recipes_for

    return recipes_for(stack, execution)


def _trial_coordinates(
    stack: Stack, cell: Cell, recipe: Recipe
) -> dict[str, list[int]] | str | None:
    from grpo_probe.probe.rollout.pilots import trial_coordinates

    return trial_coordinates(stack, cell, recipe)
