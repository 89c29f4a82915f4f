"""grpo-probe train"""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from grpo_probe.cli.output import stdout_kept_clean
from grpo_probe.cli.plan_flags import PlanFlags, named
from grpo_probe.text import printable

_CHOICE = arg(help_behavior_hint="")


@dataclass
class Train(PlanFlags):
    """Train one cell with GRPO for a short while, and measure its gain on held-out seeds."""

    plan: Annotated[Positional[Path | None], named("[RUN|PLAN.toml]")] = None
    """A run folder or a plan file, which the flags override."""
    cell: Annotated[str | None, named("NAME")] = None
    """The cell to train. By default, the first in the run's verdict."""
    out: Annotated[Path | None, named("DIR")] = None
    """The training folder. By default it is named from the settings, so the command resumes."""
    steps: Annotated[int | None, named("30")] = None
    """Batches to collect and learn from."""
    groups: Annotated[int | None, named("16")] = None
    """Groups in a batch."""
    learning_rate: Annotated[float | None, named("X")] = None
    """Adam's. By default 2e-4 for tokens and 2e-5 for flow, or 5e-6 above 5 M parameters."""
    epochs: Annotated[int | None, named("1")] = None
    """Passes over each batch."""
    minibatches: Annotated[int | None, named("4")] = None
    """Optimiser steps in a pass."""
    micro_batch: Annotated[int | None, named("N")] = None
    """Policy calls scored at once. Lower it if memory runs out."""
    preset: Annotated[Literal["verl", "trl", "simplevla", "rlinf", "flow-grpo"] | None, _CHOICE] = (
        None
    )
    """Whose advantages and group filter to use. By default, verl's."""
    rlpr_filter: bool = False
    """Drop the groups whose std is under half of the running mean."""
    normaliser: Annotated[Literal["token-mean", "episode-mean", "episode-sum"] | None, _CHOICE] = (
        None
    )
    """How terms add up to the loss. By default, token-mean."""
    clip_low: Annotated[float | None, named("0.2")] = None
    """How far the ratio may fall below 1."""
    clip_high: Annotated[float | None, named("0.28")] = None
    """How far it may rise above 1."""
    lag: Annotated[int | None, named("0")] = None
    """Sample with the weights of this many steps ago."""
    tis_cap: Annotated[float | None, named("X")] = None
    """Correct for lag by truncated importance sampling, with this cap; 2 is usual."""
    shuffle_advantages: bool = False
    """The control: shuffle the advantages within each group."""
    data_seed: Annotated[int | None, named("0")] = None
    """Chooses the training starts, and with them the noise."""
    held_out_seeds: Annotated[int | None, named("200")] = None
    """How many starts the gain is measured on."""
    skip_anchor: bool = False
    """Measure the gain under the cell's sampler alone, and not under greedy or Euler too."""
    skip_oracles: bool = False
    """Leave out the quick oracles before the first step."""
    json: bool = False
    """Print the result as JSON."""

    def execute(self) -> int:
        from grpo_probe.api import train_with_progress
        from grpo_probe.charts.learning import print_training
        from grpo_probe.charts.progress import show_progress

        with stdout_kept_clean(), show_progress() as progress:
            result, folder = train_with_progress(self.plan, self.overrides("json"), progress)
        if self.json:
            print(result.model_dump_json(indent=2))
            return 0
        print_training(result)
        print(printable(f"Curve: {folder / 'curve.png'}"))
        print(printable(f"To probe it: grpo-probe run {shlex.quote(str(folder / 'probe.toml'))}"))
        return 0
