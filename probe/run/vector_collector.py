"""Keep a run's vectors whole: decide what each cell collects, and which episodes must run again."""

import json
from collections.abc import Mapping
from functools import partial

import numpy as np

from grpo_probe.arrays import Array, Digest
from grpo_probe.probe.methods import METHODS, with_gradient
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Coverage, VectorRecipe
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.engine import Engine
from grpo_probe.probe.rollout.episode import TRIES, Job, jobs_of
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.store import vectors
from grpo_probe.probe.store.files import COLLECTION_FILE
from grpo_probe.probe.store.vector_format import Header, VectorFile
from grpo_probe.probe.store.vector_metadata import load_coordinates, save_coordinates
from grpo_probe.probe.store.writing import RunWriter
from grpo_probe.probe.table import VectorKey, vector_key
from grpo_probe.text import counted


class VectorCollector:
    """Making one chooses each cell's reads, and repairs the files of their vectors."""

    def __init__(
        self, engine: Engine, run: RunWriter, execution: Execution, progress: Progress
    ) -> None:
        self._engine = engine
        self._run = run
        self._execution = execution
        self._progress = progress
        self._collection = run.collection
        self._coordinates = load_coordinates(run.folder) if run.done else {}
        self._trial_errors: dict[str, str | None] = {}  # by the policy's place in the plan
        self._coordinate_digests: dict[str, str] = {}  # by cell
        self._stored: dict[tuple[str, str], set[VectorKey]] = {}  # by cell and method
        self._reads_to_drop: dict[str, list[str]] = {}  # by cell, once it gets new episodes
        self.recipes: dict[str, VectorRecipe] = {}  # by cell

        if self._collection.is_recovered:
            progress.log(f"{COLLECTION_FILE} was missing or damaged, so it is written again.")
        if execution.until_sure:
            self._collection.max_seeds = max(execution.max_seeds, self._collection.max_seeds or 0)
        wanted = engine.apply(partial(_recipes_for, execution=execution))
        for cell in run.frozen.cells:
            if cell.is_stochastic:
                self._prepare(cell, self._with_memory_recorded(cell.name, wanted[cell.name]))
        if self._collection.methods or self._collection.is_recovered or run.frozen.collects_vectors:
            run.save_collection()

    def lacks_a_vector(self, job: Job) -> bool:
        """Whether an episode that has its row must run again."""
        cell, key = job.cell.name, vector_key(job.start, job.draw)
        if not (job.is_in_a_group and self._run.frozen.can_recompute(cell)):
            return False
        return any(key not in self._stored[cell, method] for method in self.recipes[cell].reads)

    def before_new_episodes(self, cell: str) -> None:
        """Drop the cell's stored reads that its new episodes will have no vectors for."""
        self._drop_reads(cell, self._reads_to_drop.pop(cell, []))

    def read_every_call(self, cell: Cell) -> bool:
        """Begin anew the cell's reads that took a sample of its calls. Say if there were any."""
        recipe = self.recipes[cell.name]
        whole = {m: Coverage() for m, each in recipe.reads.items() if not each.is_every_call}
        if not (whole and self._run.frozen.can_recompute(cell.name)):
            return False
        self.recipes[cell.name] = recipe._replace(reads={**recipe.reads, **whole})
        self._collection.set_reads(cell.name, self._collection.reads_of(cell.name) | whole)
        self._run.save_collection()
        for method in whole:
            file = vectors.load_vectors(self._run.folder, cell.name, method)
            self._stored[cell.name, method] = self._repair(cell.name, method, file)
        return True

    def store(self, job: Job, made: Mapping[str, Array | str]) -> None:
        """Store an episode's vectors. Its row comes after, so no kill leaves one without them."""
        cell, key = job.cell.name, vector_key(job.start, job.draw)
        for method, vector in made.items():
            if isinstance(vector, str):
                self._record_error(job, method, vector)
            elif key not in self._stored[cell, method] or not self._run.frozen.can_recompute(cell):
                header = self._header(cell, method, len(vector))
                vectors.append_vector(self._run.folder, header, key, vector)
                self._stored[cell, method].add(key)

    def _record_error(self, job: Job, method: str, error: str) -> None:
        errors = self._collection.errors.setdefault(job.cell.name, {})
        if method not in errors:
            self._progress.log(f"Warning: {job} has no {method} vector ({error}).")
            errors[method] = error
            self._run.save_collection()

    def _with_memory_recorded(self, cell: str, recipe: VectorRecipe) -> VectorRecipe:
        """A resume keeps the gradient batch that the run began with, whatever is free by then."""
        self._collection.shortfalls.pop(cell, None)
        if recipe.shortfall is not None:
            self._collection.shortfalls[cell] = recipe.shortfall
        if not recipe.is_measured:
            return recipe
        size = self._collection.gradient_batches.setdefault(cell, recipe.gradient_batch)
        self._progress.log(f"The reads of {cell} take {counted(size, 'policy call')} at once.")
        return recipe._replace(gradient_batch=size)

    def _prepare(self, cell: Cell, wanted: VectorRecipe) -> None:
        run, name = self._run, cell.name
        seeds = sorted({*run.frozen.plan.seeds, *self._collection.added_seeds(name)})
        jobs = [j for j in jobs_of([cell], run.frozen.plan.starts_at(seeds)) if j.is_in_a_group]
        jobs_done = [job for job in jobs if job.key in run.done]
        done = {vector_key(job.start, job.draw) for job in jobs_done}
        files = {method: vectors.load_vectors(run.folder, name, method) for method in METHODS}
        stored = self._collection.reads_of(name)

        reads = dict(wanted.reads)
        if done:
            is_whole = jobs_done == jobs and all(done <= files[m].vectors.keys() for m in stored)
            reads = self._reads_to_go_on_with(name, wanted.reads, files, is_whole)
        self._collection.set_reads(name, stored | reads)
        self._reads_to_drop[name] = [method for method in stored if method not in reads]
        unwanted = [method for method in stored if method not in wanted.reads]
        if reads:
            self._set_aside(name, [m for m in unwanted if _has_failed(files[m], done)], reads)
        if not done or run.frozen.can_recompute(name):  # so the failed episodes get another try
            for method in reads:
                self._collection.errors.get(name, {}).pop(method, None)

        self.recipes[name] = self._with_coordinates(cell, wanted._replace(reads=reads))
        for method in self.recipes[name].reads:
            self._stored[name, method] = self._repair(name, method, files[method])
        if lacking := sum(map(self.lacks_a_vector, jobs_done)):
            self._progress.log(f"{name} runs {counted(lacking, 'episode')} again for vectors.")

    def _reads_to_go_on_with(
        self,
        cell: str,
        wanted: Mapping[str, Coverage],
        files: Mapping[str, VectorFile],
        is_whole: bool,
    ) -> dict[str, Coverage]:
        """The reads of a cell that has rows. Those run again for other vectors only with cause."""
        execution, stored = self._execution, self._collection.reads_of(cell)
        can_rerun = self._run.frozen.can_recompute(cell)
        is_asked_for = "learnability" in execution.model_fields_set or self._collection.is_recovered
        will_grow = not is_whole or bool(self._run.next_stage(cell, execution))
        reads = {}
        for method, coverage in wanted.items():
            if files[method].is_closed:
                starts_anew = is_asked_for or will_grow
            elif method in stored:
                reads[method] = stored[method]
                starts_anew = is_asked_for and not stored[method].covers(coverage)
            else:
                starts_anew = is_asked_for or execution.until_sure
            if can_rerun and starts_anew:
                reads[method] = coverage
        return reads

    def _set_aside(self, cell: str, failed: list[str], reads: Mapping[str, Coverage]) -> None:
        """A read that failed must not hold up a cell that goes on with other reads."""
        # A miss cannot park a cell whose gradient was never read, so that stays on record.
        unread = self._collection.set_aside.pop(cell, []) + with_gradient(failed)
        if still_unread := [method for method in unread if method not in reads]:
            self._collection.set_aside[cell] = still_unread
        self._drop_reads(cell, failed)

    def _drop_reads(self, cell: str, methods: list[str]) -> None:
        """Their files stay, so that a later run can complete them."""
        stored = self._collection.reads_of(cell)
        if dropped := [method for method in methods if method in stored]:
            self._progress.log(f"{cell} goes on without its reads {', '.join(dropped)}.")
            self._collection.set_reads(cell, {m: stored[m] for m in stored if m not in dropped})
            self._run.save_collection()

    def _with_coordinates(self, cell: Cell, recipe: VectorRecipe) -> VectorRecipe:
        """Add the gradient's coordinates. If their trial fails, those reads get its error."""
        gradients = with_gradient(recipe.reads)
        if not gradients:
            return recipe
        place = str(self._run.frozen.plan.policies.index(cell.policy))
        if place not in self._coordinates and place not in self._trial_errors:
            self._trial_errors[place] = self._choose_coordinates(place, cell, recipe)
        if error := self._trial_errors.get(place):
            self._collection.errors.setdefault(cell.name, {}).update(
                dict.fromkeys(gradients, error)
            )
            others = {m: each for m, each in recipe.reads.items() if m not in gradients}
            return recipe._replace(reads=others)
        return recipe._replace(coordinates=self._coordinates.get(place))

    def _choose_coordinates(self, place: str, cell: Cell, recipe: VectorRecipe) -> str | None:
        """Store a policy's coordinates if it needs any, or return the error of the last try."""
        for _ in range(TRIES):
            found = self._engine.apply(partial(_trial_coordinates, cell=cell, recipe=recipe))
            if not isinstance(found, str):
                if found is not None:
                    self._coordinates[place] = found
                    save_coordinates(self._run.folder, self._coordinates)
                return None
            self._progress.log(f"Warning: a trial gradient of {cell.name} failed ({found}).")
        return str(found)

    def _repair(self, cell: str, method: str, file: VectorFile) -> set[VectorKey]:
        """Take the vectors that cannot stay out of a file, and return the episodes of the rest."""
        if file.is_damaged:
            self._progress.log(f"The {method} vectors of {cell} were damaged, and are repaired.")
        if file.header is None or file.header != self._header(cell, method, file.header.size):
            vectors.delete_vectors(self._run.folder, cell, method)
            return set()
        if file.is_damaged:
            vectors.rewrite_vectors(self._run.folder, file.header, file.vectors)
        return set(file.vectors)

    def _header(self, cell: str, method: str, size: int) -> Header:
        recipe = self.recipes[cell]
        header = Header(cell=cell, method=method, size=size, coverage=recipe.reads[method])
        if recipe.coordinates is None or not METHODS[method].takes_gradient:
            return header
        if cell not in self._coordinate_digests:
            as_text = np.array(json.dumps(recipe.coordinates))
            self._coordinate_digests[cell] = Digest().add(as_text).text()
        return header.model_copy(update={"coordinates": self._coordinate_digests[cell]})


def _has_failed(file: VectorFile, done: set[VectorKey]) -> bool:
    """Whether a read lacks some episode's vector, or has only zeros."""
    return not (done <= file.vectors.keys() and any(each.any() for each in file.vectors.values()))


# These two run where the stack is, and load torch only there.


def _recipes_for(stack: Stack, execution: Execution) -> dict[str, VectorRecipe]:
    from grpo_probe.probe.rollout.recipes import recipes_for

    return recipes_for(stack, execution)


def _trial_coordinates(
    stack: Stack, cell: Cell, recipe: VectorRecipe
) -> dict[str, list[int]] | str | None:
    from grpo_probe.probe.rollout.trial_episodes import trial_coordinates

    return trial_coordinates(stack, cell, recipe)
