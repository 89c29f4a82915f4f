"""What is tried on a GPU, and on its stand-in. It needs neither pytest nor MuJoCo."""

import json
from pathlib import Path

import grpo_probe

ROOT = Path(__file__).parents[2]
_SLIDE = {"env": f"{ROOT}/examples/slide_env.py:make_env", "max_ticks": 10}
_SMALL = {"seeds": "0-2", "draws": 4, "batch_width": 4, "workers": 1, "device": "cuda"}
_BUNDLED = {"max_ticks": 40}
CASES = {
    "tokens": {"policy": f"{ROOT}/examples/token_head.py:make_policy", "cells": "ar-t1.6"} | _SLIDE,
    "parallel tokens": {
        "policy": f"{ROOT}/examples/parallel_tokens.py:ParallelHead",
        "cells": "ar-t1.6",
    }
    | _SLIDE,
    "flow": {
        "policy": f"{ROOT}/examples/flow_head.py:make_policy",
        "cells": "flow-sde0.5",
        "flow_steps": 3,
    }
    | _SLIDE,
    "recurrent Gaussian": {"policy": f"{ROOT}/tests/gpu/heads.py:Lstm", "cells": "gaussian-std1.0"}
    | _SLIDE,
    "plain": {"policy": f"{ROOT}/tests/gpu/heads.py:Plain", "cells": "sampled"} | _SLIDE,
    "Gaussian, batched": {
        "policy": f"{ROOT}/examples/mlp_head.py:Mlp",
        "env": f"{ROOT}/tests/toys/batched.py:TensorPoints",
        "env_kwargs": {"device": "cuda"},
        "cells": "gaussian-std1.0",
        "batch_width": 32,
    },
    "bundled tokens": {"policy": "ar", "cells": "ar-t1.6"} | _BUNDLED,
    "bundled flow": {"policy": "flow", "cells": "flow-sde0.5", "flow_steps": 3} | _BUNDLED,
    "OpenVLA-OFT": {
        "env": f"{ROOT}/tests/toys/libero_shaped.py:Lift",
        "cells": "ar-t1.6",
        "model_settings": {"is_lora": True, "lora_rank": 2},
        "seeds": "0-1",
        "draws": 2,
        "batch_width": 2,
        "max_ticks": 8,
    },
}
NEEDS = {"bundled tokens": ["mujoco"], "bundled flow": ["mujoco"]}
NEEDS["OpenVLA-OFT"] = ["accelerate", "peft", "timm", "transformers"]


def settings_of(name, folder):
    settings = _SMALL | CASES[name]
    if "policy" not in settings:
        from tests.openvla import tiny

        settings["policy"] = tiny.build(folder / "checkpoint")
    return settings


def verify(settings):
    failed = [each for each in grpo_probe.verify(**settings).oracles if each.status == "failed"]
    assert not failed, failed[0].detail


def probe(settings, folder, **more):
    """The lines of its rows."""
    reads = grpo_probe.run(**settings | more, out=folder)
    faults = [each.detail for each in (*reads.oracles, *reads.guards) if each.status == "failed"]
    assert not faults, faults[0]
    errors = json.loads((folder / "learnability.json").read_text())["errors"]
    assert reads.learnability and not errors, errors
    return sorted((folder / "rows.jsonl").read_text().splitlines())


def train(settings, folder, steps, **more):
    """The bytes of its weights."""
    from safetensors.torch import load_file

    brief = {"groups": 2, "held_out_seeds": 10, "eval_every": 0, "skip_anchor": True}
    result = grpo_probe.train(**settings | brief | more, steps=steps, skip_oracles=True, out=folder)
    assert any(each["step_kl"] for each in result.curve), "no update moved the policy"
    return {name: each.tolist() for name, each in load_file(folder / "head.safetensors").items()}
