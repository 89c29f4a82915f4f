"""Each design case's policy."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file

from benchmarks.study.design import reacher_heads
from grpo_probe.policies.bundled.weights import HEADS, WEIGHTS_FOLDER, load_head

CLONING_STEPS = {"none": 0, "little": 40, "half": 300, "full": 3000}


class Way(NamedTuple):
    """One way for a policy to be."""

    skill: str = "half"  # none, little, half or full
    offset_cm: float = 0.0  # how far off it sees the object or the target
    noise: str = "usual"
    reward: str = "shaped"


def clone_reacher_heads(folder: Path) -> None:
    paths = {
        (kind, steps): folder / f"{kind}-{skill}.safetensors"
        for kind in ("ar", "flow")
        for skill, steps in CLONING_STEPS.items()
    }
    with FileLock(folder / "reacher.lock"):
        if not all(path.exists() for path in paths.values()):
            torch.set_num_threads(1)
            data = reacher_heads.demonstrations()
            for (kind, steps), path in paths.items():
                save_file(reacher_heads.clone(kind, steps, *data).state_dict(), path)


def build(task: str, kind: str, way: Way, folder: Path):
    torch.manual_seed(0)
    skill, offset_m = way.skill, way.offset_cm / 100
    if task == "reacher":
        head = {"ar": reacher_heads.Tokens, "flow": reacher_heads.Flow}[kind]()
        head.load_state_dict(load_file(folder / f"{kind}-{skill}.safetensors"))
    elif skill == "none":
        head = HEADS[kind]()
    else:
        head = load_head(WEIGHTS_FOLDER / f"{kind}.safetensors")
    encode = head.encode

    def sees_it_off(observations):
        if task == "reacher":
            return encode(observations + offset_m * np.array([0, 0, 0, 0, 1, 0, 0, 0, -1, 0]))
        state = observations["environment_state"] + offset_m * np.eye(14)[0]
        return encode(observations | {"environment_state": state})

    if offset_m:
        head.encode = sees_it_off
    return head
