"""grpo-probe replay"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from grpo_probe.cli.plan_flags import named
from grpo_probe.errors import InputError


@dataclass
class Replay:
    """Recompute one group from its keys, check it against its rows, and film it."""

    run: Annotated[Positional[Path], named("RUN")]
    """A run folder."""
    cell: Annotated[str, named("NAME")]
    """The group's cell."""
    seed: Annotated[int, named("S")]
    """The group's seed."""
    out: Annotated[Path | None, named("FILE.mp4")] = None
    """The video. By default it goes into the run folder."""

    def execute(self) -> int:
        from grpo_probe.oracles.replay import replay_group

        name = re.sub(r"[^\w.+-]", "_", f"replay-{self.cell}-seed{self.seed}.mp4")
        out = self.out or self.run / name
        if out.suffix != ".mp4" or not out.parent.is_dir():
            raise InputError(f"out: {out} must be an .mp4 file in a folder that exists.")
        plan, episodes, finding = replay_group(self.run, self.cell, self.seed)
        print(finding, flush=True)

        from grpo_probe.charts.video import save_video

        save_video(plan, episodes, out)
        print(f"Wrote {out}")
        return 0
