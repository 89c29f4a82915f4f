"""From a plan and its loaded policies to its cells."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from grpo_probe.errors import InputError, suggest
from grpo_probe.policies.families import family_of_kind
from grpo_probe.policies.families.family import SamplerSettings
from grpo_probe.probe.plan.cells import Cell, repeats_cell
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.sim.view import PLAIN_VIEW, View

ActionRange = tuple[tuple[float, ...], ...]


class Traits(NamedTuple):
    """What the cells of a policy depend on."""

    kind: str
    view: View = PLAIN_VIEW
    owns_noise: bool = False
    checkpoint: str | None = None  # the type of its model, as `model_type_of` gives it


def sampler_settings(plan: Plan, action_range: ActionRange = ()) -> SamplerSettings:
    of_plan = plan.model_dump(include=set(SamplerSettings._fields))
    return SamplerSettings(
        is_for_a_trainer=plan.trainer is not None, action_range=action_range, **of_plan
    )


def plan_cells(
    plan: Plan,
    policies: Mapping[str, Traits],
    action_range: ActionRange = (),
    has_luck: bool = False,
) -> list[Cell]:
    """The cells of a plan, in running order: anchors first.

    With `has_luck` that no seed fixes, they measure a noise floor without being asked.
    """
    prefixes = _prefixes(plan.policy) if len(plan.policy) > 1 else dict.fromkeys(policies, "")
    cells, running_last = dict[str, Cell](), set[str]()
    for policy, traits in _trainable(plan, policies).items():
        family, prefix = family_of_kind(traits.kind), prefixes[policy]
        for sampler in family.samplers(traits.kind, sampler_settings(plan, action_range)):
            name = prefix + sampler.name
            cells[name] = Cell(
                name,
                policy,
                replace(sampler.decoder, ticks=plan.ticks_per_replan),
                family.name,
                sampler.draws,
                anchor=sampler.anchor and prefix + sampler.anchor,
                hedge_for=sampler.hedge_for and prefix + sampler.hedge_for,
                owns_noise=traits.owns_noise,
                view=traits.view,
                checkpoint=traits.checkpoint,
            )
            if sampler.runs_last:
                running_last.add(name)
    if plan.action_noise:
        _check_action_noise(plan, list(cells.values()), action_range)
    chosen = list(cells.values())
    if plan.cells:
        named = [cell for name in plan.cells for cell in _named(name, cells)]
        wanted = {each for cell in named for each in (cell.name, cell.anchor)}
        # A hedge that is asked for by name always runs.
        chosen = [replace(cell, hedge_for=None) for cell in chosen if cell.name in wanted]
    if not any(cell.is_stochastic for cell in chosen):
        others = ", ".join(name for name, cell in cells.items() if cell.is_stochastic)
        raise InputError(f"cells: an anchor alone has no spread to read; add one of {others}.")
    chosen.sort(key=lambda c: (c.is_stochastic, c.hedge_for is not None, c.name in running_last))
    ordered = []
    for cell in chosen:
        ordered.append(cell)
        if (plan.accept_noise_floor or has_luck) and cell.is_stochastic and not cell.owns_noise:
            ordered.append(repeats_cell(cell, plan.draws))
    return ordered


def heads_left_out(plan: Plan, policies: Mapping[str, Traits]) -> dict[str, str]:
    """The reason for each head that the plan's trainer cannot train, under its short name."""
    names = _prefixes(tuple(policies))
    reasons = {policy: _why_left_out(plan, traits) for policy, traits in policies.items()}
    return {names[policy].rstrip("/"): why for policy, why in reasons.items() if why}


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


def _check_action_noise(plan: Plan, cells: list[Cell], action_range: ActionRange) -> None:
    if not any(cell.decoder.action_noise for cell in cells):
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
