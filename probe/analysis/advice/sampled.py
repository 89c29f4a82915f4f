"""How a cell's rows came about, in a trainer's terms."""

from grpo_probe.policies.layouts import OPENPI, OPENVLA
from grpo_probe.probe.table import CellInfo, Table
from grpo_probe.probe.trainers.env_setup import with_env_setup
from grpo_probe.probe.trainers.trainer import Model, Sampled

_KINDS = {"ar": "token", None: "plain"}  # of the families that are not named after their kind


def kind_of(cell: CellInfo) -> str:
    return _KINDS.get(cell.family, str(cell.family))


def policy_of(cell: CellInfo, table: Table) -> str:
    assert table.frozen is not None
    return next(each.policy for each in table.frozen.cells if each.name == cell.name)


def how_sampled(sampled: Sampled, cell: CellInfo, table: Table) -> Sampled:
    """Add what a run's plan tells. A table tells nothing."""
    frozen = table.frozen
    if frozen is None:
        return sampled
    plan = frozen.plan
    ticks = frozen.ticks_per_replan.get(cell.name) or (cell.decoder.ticks if cell.decoder else None)
    length = frozen.cells[0].last_tick or plan.max_ticks
    model = None
    if cell.checkpoint in (OPENPI, OPENVLA):
        settings = frozen.found_model_settings.get(cell.name, {}) | plan.model_settings
        model = Model(cell.checkpoint, policy_of(cell, table), settings)
    sampled = sampled._replace(ticks=ticks, episode_ticks=length, model=model)
    return with_env_setup(sampled, plan.env, plan.env_kwargs, plan.suite)
