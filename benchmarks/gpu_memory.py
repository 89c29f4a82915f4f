"""What full-size VLAs take of a GPU, calculated on torch's meta device, which holds no values.

OpenVLA-OFT needs the extra `openvla`, and π0.5 the virtualenv of `make rlinf-env`.
"""

import importlib.util
import json
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from grpo_probe.decoders.noise import NoiseKey, as_keys
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.chunk import Calls, Chunks
from grpo_probe.policies.parameters import weight_bytes
from grpo_probe.policies.sampling import SampledHead
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.probe.plan.collection import Coverage, PilotShortfall
from grpo_probe.probe.rollout.head_memory import HeadMemory, measure_head
from grpo_probe.sim.memory import RENDERER_BYTES, PoolSize, most_renderers, size_for_renderers

CARDS_GB = (24, 48, 80)
WIDTH, TASKS, WORKERS = 16, 10, 16  # the usual ones, on libero_10
CUDA_CONTEXT_BYTES = 0.6e9
KEYS = as_keys([NoiseKey(0, 0, 0, 0)])
SEEN = {
    "image": np.zeros((1, 256, 256, 3), np.uint8),
    "image2": np.zeros((1, 256, 256, 3), np.uint8),
    "state": np.zeros((1, 8), np.float32),
    "task_description": np.array(["open the drawer"]),
}
# The models turn autocast off for their device, and the meta device has none.
_without_autocast = mock.patch("torch.autocast", lambda *_, **__: nullcontext())


class Measured(NamedTuple):
    weight_bytes: int
    memory: HeadMemory


class Fit(NamedTuple):
    envs: int
    gradient_batch: int
    micro_batch: int
    shortfall: PilotShortfall | None


def _loaded(
    head_type: Callable[..., Any], folder: Path, weights: Any, **model_settings: Any
) -> Any:
    settings = LoadSettings(device="meta", model_settings=model_settings)
    with mock.patch(f"{head_type.__module__}.read_weights", return_value=weights):
        head = head_type(folder, settings)
    head.fit_env({name: each.shape[1:] for name, each in SEEN.items() if each.ndim > 1}, 7, None)
    return head


@_without_autocast
def openvla(folder: Path, **model_settings: Any) -> Measured:
    from grpo_probe.policies.openvla import checkpoint
    from grpo_probe.policies.openvla.head import OpenVlaHead
    from grpo_probe.policies.openvla.model import OpenVla
    from tests.openvla import tiny

    config = json.loads((tiny.build(folder) / "config.json").read_text())
    config["text_config"] = {"pad_token_id": 32000, "vocab_size": 32064}  # Llama 2's other sizes
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        weights = OpenVla(checkpoint.Config(**config), [{}, {}]).stored_weights()
    head = _loaded(OpenVlaHead, folder, weights, **model_settings)
    tokens = torch.zeros((1, head.max_tokens), dtype=torch.long)
    chunks = Chunks.of(np.zeros((1, 8, 7)), sample=tokens, drawn=np.ones(tokens.shape, bool))
    sampled, reads = (
        SampledHead(head, Decoder("temperature", 1.6)),
        {"grpo": Coverage(replan_stride=2)},
    )
    return Measured(weight_bytes(head), measure_head(sampled, Calls(SEEN, KEYS, chunks), reads))


@_without_autocast
def pi05(folder: Path, **model_settings: Any) -> Measured:
    from openpi.models_pytorch.pi0_pytorch import PI0Pytorch
    from rlinf.models.embodiment.openpi.dataconfig import get_openpi_config

    from grpo_probe.policies.openpi.head import OpenPiHead
    from tests.rlinf import tiny_pi

    tiny_pi.save_stats(folder)
    precision = torch.get_float32_matmul_precision()
    with torch.device("meta"):
        weights = PI0Pytorch(get_openpi_config("pi05_libero").model).state_dict()
    torch.set_float32_matmul_precision(precision)
    head = _loaded(OpenPiHead, folder, weights, **model_settings)
    rows, path = np.empty(1, object), torch.zeros((1, 5, *head.noise_shape), device="meta")
    with torch.no_grad():
        rows[0] = head.context_row(head.encode(SEEN), 0)
    chunks = Chunks.of(
        np.zeros((1, 10, 7)), sample=path, drawn=np.eye(1, 4, dtype=bool), context_rows=rows
    )
    sampled = SampledHead(head, Decoder("onestep", steps=4, noise_level=0.5))
    # FPO's read has as many passes in a call, and its second sample would need values.
    memory = measure_head(sampled, Calls(SEEN, KEYS, chunks), {"grpo": Coverage()})
    return Measured(weight_bytes(head), memory)


def fit_on(card_gb: int, measured: Measured) -> Fit:
    """As a run and a pilot would choose. A card of 80 GB holds 80 GiB."""
    free = card_gb * 2**30 - CUDA_CONTEXT_BYTES - measured.weight_bytes
    pool = size_for_renderers(PoolSize(WORKERS, 4 * WIDTH), TASKS, free)
    free -= RENDERER_BYTES * most_renderers(pool, TASKS)
    memory, in_flight = measured.memory, min(2 * WIDTH, pool.max_envs)
    batches = memory.gradient_batch(free, in_flight, 16), memory.micro_batch(free, WIDTH)
    return Fit(pool.max_envs, *batches, memory.shortfall(free, WIDTH))


def main() -> None:
    models = [(openvla, {}), (openvla, {"is_lora": True})]
    if importlib.util.find_spec("openpi") and importlib.util.find_spec("rlinf"):
        from tests.rlinf.tiny_pi import install_tokenizer

        install_tokenizer(Path(tempfile.mkdtemp()))
        models += [(pi05, {}), (pi05, {"train_expert_only": False})]
    for model, settings in models:
        with tempfile.TemporaryDirectory() as folder:
            measured = model(Path(folder), **settings)
        sizes = {"weights": measured.weight_bytes, **measured.memory._asdict()}
        del sizes["lighter"]
        print(
            model.__name__, settings, {name: f"{each / 1e9:.3g} GB" for name, each in sizes.items()}
        )
        for card_gb in CARDS_GB:
            print(f"  {card_gb} GB: {fit_on(card_gb, measured)}")


if __name__ == "__main__":
    main()
