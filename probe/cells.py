"""Cells: the pairs of a policy head and a decoder that a plan compares."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Literal, NamedTuple, TypeAlias

from grpo_probe.decoders.settings import Decoder
from grpo_probe.errors import InputError, suggest
from grpo_probe.policies.protocols import Kind
from grpo_probe.probe.plan import Plan
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.sim.view import PLAIN_VIEW, View

Family: TypeAlias = Literal["ar", "flow", "gaussian"]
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
    owns_noise: bool = False  # its policy's noise cannot be keyed, so no row can be recomputed
    # These follow from the policy. The second is a LeRobot policy's type.
    view: View = field(default=PLAIN_VIEW, compare=False)
    checkpoint: str | None = field(default=None, compare=False)

    @property
    def is_stochastic(self) -> bool:
        return self.draws > 1 and self.repeats_of is None


class Traits(NamedTuple):
    """What the cells of a policy depend on."""

    kind: Kind
    view: View = PLAIN_VIEW
    owns_noise: bool = False
    checkpoint: str | None = None  # a LeRobot policy's type


def plan_cells(
    plan: Plan, policies: Mapping[str, Traits], action_range: tuple[tuple[float, ...], ...] = ()
) -> list[Cell]:
    """The cells of a plan, in running order: anchors first."""
    prefixes = _prefixes(plan.policy) if len(plan.policy) > 1 else dict.fromkeys(policies, "")
    policies = _trainable(plan, policies)
    if plan.action_noise:
        _check_action_noise(plan, policies, action_range)
    cells = {
        cell.name: replace(
            cell,
            decoder=replace(cell.decoder, ticks=plan.ticks_per_replan),
            view=traits.view,
            checkpoint=traits.checkpoint,
            owns_noise=traits.owns_noise,
        )
        for policy, traits in policies.items()
        for cell in _cells_of_head(plan, policy, traits.kind, prefixes[policy], action_range)
    }
    chosen = list(cells.values())
    if plan.cells:
        named = [cell for name in plan.cells for cell in _named(name, cells)]
        wanted = {each for cell in named for each in (cell.name, cell.anchor)}
        # A hedge that is asked for by name always runs.
        chosen = [replace(cell, hedge_for=None) for cell in chosen if cell.name in wanted]
    if not any(cell.is_stochastic for cell in chosen):
        others = ", ".join(name for name, cell in cells.items() if cell.is_stochastic)
        raise InputError(f"cells: an anchor alone has no spread to read; add one of {others}.")
    ordered = []
    for cell in sorted(chosen, key=_running_order):
        ordered.append(cell)
        if plan.accept_noise_floor and cell.is_stochastic and not cell.owns_noise:
            ordered.append(repeats_cell(cell, plan.draws))
    return ordered


def heads_left_out(plan: Plan, policies: Mapping[str, Traits]) -> dict[str, str]:
    """The reason for each head that the plan's trainer cannot train, under its short name."""
    names = _prefixes(tuple(policies))
    return {
        names[policy].rstrip("/"): why
        for policy, traits in policies.items()
        if (why := _why_left_out(plan, traits))
    }


def _why_left_out(plan: Plan, traits: Traits) -> str | None:
    return plan.trainer and TRAINERS[plan.trainer].why_not(traits.kind, traits.checkpoint)


def _trainable(plan: Plan, policies: Mapping[str, Traits]) -> dict[str, Traits]:
    kept = {policy: each for policy, each in policies.items() if not _why_left_out(plan, each)}
    left_out = heads_left_out(plan, policies)
    # A cell's name begins with that of its policy, or of its bundled head.
    named = {cell.split("/" if plan.policy else "-")[0] for cell in plan.cells}
    refused = {name: why for name, why in left_out.items() if not kept or name in named}
    if refused:
        reasons = " ".join(
            f"{name} cannot be probed for it: {why}." for name, why in refused.items()
        )
        raise InputError(f"trainer: {reasons} Choose another head, or leave out --trainer.")
    if plan.trainer and plan.action_noise:
        raise InputError("action-noise: no trainer samples that way; drop it, or drop --trainer.")
    return kept


def _named(name: str, cells: Mapping[str, Cell]) -> list[Cell]:
    """A cell by its name, all of a policy's cells by its name, or each policy's by a sampler's."""
    if name in cells:
        return [cells[name]]
    parts = {cell: cell.name.split("/") for cell in cells.values()}
    found = [cell for cell, part in parts.items() if part[-1] == name]
    found = found or [
        c for c, part in parts.items() if part[0] == name.rstrip("/") and not c.hedge_for
    ]
    if not found:
        known = dict.fromkeys([*cells, *(each for part in parts.values() for each in part)])
        raise InputError(f"cells: the plan has no cell {name!r}; {suggest(name, known)}")
    return found


def _check_action_noise(
    plan: Plan, policies: Mapping[str, Traits], action_range: tuple[tuple[float, ...], ...]
) -> None:
    if all(traits.kind != "plain" for traits in policies.values()):
        raise InputError(
            "action-noise: it is for a policy that has only `act`, and these heads have samplers "
            "of their own; use --temperatures, --noise-levels or --std-scales."
        )
    if not action_range:
        raise InputError(
            "action-noise: it is a share of the action range, and the suite's tasks have different "
            "ones; probe them in separate runs."
        )
    if not all(math.isfinite(limit) for side in action_range for limit in side):
        raise InputError(
            f"action-noise: it is a share of the action range, and that of {plan.env} has no end; "
            "give the env's action space finite limits."
        )


def repeats_cell(cell: Cell, draws: int) -> Cell:
    return replace(
        cell, name=f"{cell.name}+repeats", draws=draws, anchor=None, repeats_of=cell.name
    )


def _running_order(cell: Cell) -> tuple[bool, bool, bool]:
    is_noisy_flow = cell.family == "flow" and cell.decoder.has_log_prob
    return cell.is_stochastic, cell.hedge_for is not None, is_noisy_flow


def _cells_of_head(
    plan: Plan, policy: str, kind: Kind, prefix: str, action_range: tuple[tuple[float, ...], ...]
) -> Iterator[Cell]:
    def own_anchor(name: str, decoder: Decoder) -> Cell:
        return Cell(prefix + name, policy, decoder, "flow", plan.draws + 1, anchor=prefix + name)

    if kind == "plain":
        yield Cell(f"{prefix}sampled", policy, Decoder("plain"), None, plan.draws)
        anchor = f"{prefix}no-noise"
        if plan.action_noise:
            yield Cell(anchor, policy, Decoder("plain"), None, 1)
        for std in plan.action_noise:
            decoder = Decoder("plain", action_noise=std, action_range=action_range)
            yield Cell(f"{prefix}noise{std}", policy, decoder, None, plan.draws, anchor)
    elif kind == "gaussian":
        anchor = f"{prefix}gaussian-mean"
        yield Cell(anchor, policy, Decoder("gaussian"), "gaussian", 1)
        for scale in plan.std_scales:
            decoder = Decoder("gaussian", noise_level=scale)
            yield Cell(
                f"{prefix}gaussian-std{scale}", policy, decoder, "gaussian", plan.draws, anchor
            )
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
        if plan.trainer is None:  # no trainer has this solver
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
