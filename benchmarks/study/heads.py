"""Each case's policy, as a factory file that the probe and the trainer can load."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from benchmarks.study import reacher_heads
from benchmarks.study.cases import Case
from grpo_probe.policies.bundled.weights import HEADS, WEIGHTS_FOLDER, load_head

CLONING_STEPS = {"none": 0, "little": 40, "half": 300, "full": 3000}


def clone_reacher_heads(folder: Path) -> None:
    paths = {
        (kind, steps): folder / f"{kind}-{skill}.safetensors"
        for kind in ("ar", "flow")
        for skill, steps in CLONING_STEPS.items()
    }
    if not all(path.exists() for path in paths.values()):
        torch.set_num_threads(1)
        folder.mkdir(parents=True, exist_ok=True)
        data = reacher_heads.demonstrations()
        for (kind, steps), path in paths.items():
            save_file(reacher_heads.clone(kind, steps, *data).state_dict(), path)


def factory_file(case: Case, folder: Path) -> str:
    path = folder / f"{case.name.replace('.', '_').replace('-', '_')}.py"
    path.write_text(
        "from benchmarks.study.heads import Case, Path, build\n\n\n"
        f"def make():\n    return build({case!r}, Path(__file__).parent)\n"
    )
    return f"{path}:make"


def build(case: Case, folder: Path):
    torch.manual_seed(0)
    skill, offset_m = case.way.skill, case.way.offset_cm / 100
    if case.task == "reacher":
        head = {"ar": reacher_heads.Tokens, "flow": reacher_heads.Flow}[case.kind]()
        head.load_state_dict(load_file(folder / f"{case.kind}-{skill}.safetensors"))
    elif skill == "none":
        head = HEADS[case.kind]()
    else:
        head = load_head(WEIGHTS_FOLDER / f"{case.kind}.safetensors")
    encode = head.encode

    def sees_it_off(observations):
        if case.task == "reacher":
            return encode(observations + offset_m * np.array([0, 0, 0, 0, 1, 0, 0, 0, -1, 0]))
        state = observations["environment_state"] + offset_m * np.eye(14)[0]
        return encode(observations | {"environment_state": state})

    if offset_m:
        head.encode = sees_it_off
    return head
