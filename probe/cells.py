"""Cells: the pairs of a policy head and a decoder that a plan compares."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Literal, TypeAlias

from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import InputError, suggest
from grpo_probe.policies.protocols import Kind
from grpo_probe.probe.plan import Plan
from grpo_probe.sim.view import PLAIN_VIEW, View

Family: TypeAlias = Literal["ar", "flow"]
_HEUN_STEPS = 30


@dataclass(frozen=True)
class Cell:
    name: str
    policy: str
    decoder: Decoder
    family: Family | None
    draws: int  # episodes for each seed
    anchor: str | None = None  # its own name, when its draw 0 is the anchor
    hedge_for: str | None = None  # it runs only if that cell costs too much
    repeats_of: str | None = None  # it repeats one key of that cell, to measure the noise floor
    shares_slot: bool = False  # the draws of a group all take the slot of draw 0
    view: View = field(default=PLAIN_VIEW, compare=False)  # it follows from the policy

    @property
    def is_stochastic(self) -> bool:
        return self.draws > 1 and self.repeats_of is None


def plan_cells(plan: Plan, kinds: Mapping[str, Kind]) -> list[Cell]:
    """The cells of a plan whose policies are of these kinds, in running order: anchors first."""
    prefixes = _prefixes(plan.policy) if len(plan.policy) > 1 else dict.fromkeys(kinds, "")
    cells = {
        cell.name: replace(cell, decoder=replace(cell.decoder, ticks=plan.ticks_per_replan))
        for policy, kind in kinds.items()
        for cell in _cells_of_head(plan, policy, kind, prefixes[policy])
    }
    for name in plan.cells:
        if name not in cells:
            raise InputError(f"cells: the plan has no cell {name!r}; {suggest(name, cells)}")
    chosen = list(cells.values())
    if plan.cells:
        wanted = {*plan.cells, *(cells[name].anchor for name in plan.cells)}
        # A hedge that is asked for by name always runs.
        chosen = [replace(cell, hedge_for=None) for cell in chosen if cell.name in wanted]
    if not any(cell.is_stochastic for cell in chosen):
        others = ", ".join(name for name, cell in cells.items() if cell.is_stochastic)
        raise InputError(f"cells: an anchor alone has no spread to read; add one of {others}.")
    ordered = []
    for cell in sorted(chosen, key=_running_order):
        ordered.append(cell)
        if plan.accept_noise_floor and cell.is_stochastic:
            ordered.append(repeats_cell(cell, plan.draws))
    return ordered


def repeats_cell(cell: Cell, draws: int) -> Cell:
    return replace(
        cell, name=f"{cell.name}+repeats", draws=draws, anchor=None, repeats_of=cell.name
    )


def _running_order(cell: Cell) -> tuple[bool, bool, bool]:
    is_noisy_flow = cell.family == "flow" and cell.decoder.has_log_prob
    return cell.is_stochastic, cell.hedge_for is not None, is_noisy_flow


def _cells_of_head(plan: Plan, policy: str, kind: Kind, prefix: str) -> Iterator[Cell]:
    def own_anchor(name: str, decoder: Decoder) -> Cell:
        return Cell(prefix + name, policy, decoder, "flow", plan.draws + 1, anchor=prefix + name)

    if kind == "plain":
        yield Cell(f"{prefix}sampled", policy, Decoder("plain"), None, plan.draws)
    elif kind == "student":
        yield own_anchor("student-euler1", Decoder("euler", steps=1))
    elif kind == "token":
        anchor = f"{prefix}ar-greedy"
        yield Cell(anchor, policy, Decoder("greedy"), "ar", 1)
        for temperature in plan.temperatures:
            decoder = Decoder("temperature", temperature=temperature)
            yield Cell(f"{prefix}ar-t{temperature}", policy, decoder, "ar", plan.draws, anchor)
    else:
        anchor = f"{prefix}flow-euler{plan.flow_steps}"
        yield Cell(anchor, policy, Decoder("euler", steps=plan.flow_steps), "flow", 1)
        yield own_anchor(f"flow-heun{_HEUN_STEPS}", Decoder("heun", steps=_HEUN_STEPS))
        stem, gentlest = f"{prefix}flow-{plan.solver}", min(plan.noise_levels)
        hedges: dict[float, str | None] = dict.fromkeys(plan.noise_levels)
        if 0 < plan.hedge_noise_level < gentlest:
            hedges[plan.hedge_noise_level] = f"{stem}{gentlest}"
        for level, hedge_for in hedges.items():
            decoder = Decoder(plan.solver, steps=plan.flow_steps, noise_level=level)
            yield Cell(f"{stem}{level}", policy, decoder, "flow", plan.draws, anchor, hedge_for)


def _prefixes(references: tuple[str, ...]) -> dict[str, str]:
    """Name each policy by the last part of its reference that tells it from all the others."""
    parts = []
    for reference in references:
        path = PurePath(reference.replace(".py:", "/").removesuffix(".safetensors"))
        generic = ("pretrained_model", "checkpoints", "make_policy", "make", "factory")
        names = [part for part in path.parts if part not in generic][::-1] or [reference]
        if names[0].isdigit() and len(names) > 1:  # a training step says less than its run's name
            names[:2] = names[1], f"{names[1]}-{names[0]}"
        parts.append(names)
    for depth in range(max(map(len, parts))):
        names = [each[min(depth, len(each) - 1)] for each in parts]
        if len(set(names)) == len(names):
            break
    else:
        names = [f"{each[0]}-{number}" for number, each in enumerate(parts, start=1)]
    return {reference: f"{name}/" for reference, name in zip(references, names, strict=True)}
