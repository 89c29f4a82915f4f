"""grpo-probe demos"""

import sys
from dataclasses import dataclass
from pathlib import Path

from grpo_probe.errors import InputError


@dataclass
class Demos:
    """Record the scripted expert on the pick-place task as a LeRobotDataset."""

    out: Path = Path("runs/demos")
    """The dataset's folder, which must be new."""
    episodes: int = 50
    """How many successful episodes to record."""
    first_seed: int = 1000
    """Keep the seeds clear of those that you will probe."""
    image_size: int = 224
    """The side of the top and wrist images, in pixels."""

    def execute(self) -> int:
        if self.episodes < 1 or self.first_seed < 0:
            raise InputError("episodes must be at least 1, and first-seed at least 0.")
        if self.image_size % 2 or not 64 <= self.image_size <= 2048:
            raise InputError("image-size: the video encoder needs an even size from 64 to 2048.")
        from grpo_probe.training.recording import REPO_ID, record_demos

        def say(text: str) -> None:
            print(text, file=sys.stderr, flush=True)

        record_demos(self.out, self.episodes, self.first_seed, self.image_size, say)
        print(f"Wrote {self.out}. Give it to lerobot-train as --dataset.root, with ", end="")
        print(f"--dataset.repo_id={REPO_ID}.")
        return 0
