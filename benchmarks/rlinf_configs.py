"""Compose our overrides with each of RLinf's GRPO configs for LIBERO, and run its own checks.

.venv-rlinf/bin/python -m benchmarks.rlinf_configs CLONE_OF_RLINF
"""

import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from omegaconf import OmegaConf

from grpo_probe.decoders.settings import Decoder
from grpo_probe.probe.trainers import TRAINERS
from grpo_probe.probe.trainers.rlinf.composing import composed
from grpo_probe.probe.trainers.rlinf.keys import KEY_OF, Keys
from grpo_probe.probe.trainers.trainer import LiberoSetup, Model, Sampled

RLINF = TRAINERS["rlinf"]
GPUS = 8
CHUNKS_AND_DRAWS = (5, 4), (8, 8), (16, 16), (24, 8), (40, 4), (48, 8)


def variants(path: Path) -> Iterator[Sampled]:
    """What might have been probed: with the config and without it, at other sizes and samplers."""
    config = RLINF.read_config(path)
    keys = Keys(**config.values)
    decoder, model = Decoder("temperature", temperature=1.0), None
    if keys.model_type == "openpi":
        decoder = Decoder("sde", steps=6, noise_level=0.7)
    if keys.model_type in RLINF.checkpoints:
        model = Model(keys.model_type, "/models/my sft", {})
    elif "sampling_params" not in composed(path).rollout:
        decoder = replace(decoder, method="gaussian")
    setup = LiberoSetup("libero_goal", 300) if keys.env_type == "libero" else None
    # Without the user's config, the overrides are meant for those of openpi and OFT on LIBERO.
    configs = [config, None] if model and setup else [config]
    for own, (chunk, draws) in itertools.product(configs, CHUNKS_AND_DRAWS):
        is_filtered = own is None or own.success_band is not None
        yield Sampled(
            decoder, draws, chunk, is_filtered, [0, 3] if setup else [], 300, setup, model, own
        )


def _gpus_of(config) -> int:
    """A config gives its workers all of the GPUs, or a range of them."""
    placed = str(next(iter(config.cluster.component_placement.values())))
    ends = re.fullmatch(r"(\d+)-(\d+)", placed)
    return int(ends[2]) - int(ends[1]) + 1 if ends else GPUS


def faults(path: Path, sampled: Sampled, source: str) -> Iterator[str]:
    import rlinf.config

    overrides = RLINF.overrides(sampled)
    config = composed(path, overrides)
    # RLinf's own Cluster would join any Ray cluster that is running.
    placement = mock.Mock(**{"return_value.get_world_size.return_value": _gpus_of(config)})
    with mock.patch.multiple(rlinf.config, Cluster=mock.Mock(), HybridComponentPlacement=placement):
        rlinf.config.validate_cfg(config)
    values = {key: OmegaConf.select(config, key) for key in KEY_OF.values()}
    keys = Keys(
        **{k: list(v) if OmegaConf.is_list(v) else v for k, v in values.items() if v is not None}
    )
    if keys.envs * keys.rollout_epochs * (keys.epoch_ticks // keys.chunk) % keys.batch:
        yield "the actor's batch does not divide the rollouts"
    if (keys.env_group_size, keys.chunk, keys.episode_ticks) != (sampled.draws, sampled.ticks, 300):
        yield "it would train at other sizes than were probed"
    for name in (line.partition("=")[0].rpartition(".")[2] for line in overrides):
        if not re.search(rf"[.\"]{name}\b", source):
            yield f"RLinf never reads {name}"


def check(clone: Path) -> dict[str, set[str]]:
    """The faults of each config."""
    source = "".join(path.read_text() for path in (clone / "rlinf").rglob("*.py"))
    found: dict[str, set[str]] = {}
    for path in sorted(clone.glob("examples/embodiment/config/*libero*grpo*.yaml")):
        found[path.stem] = {
            note.text for note in RLINF.read_config(path).notes if note.code == "misspelt-key"
        }
        for sampled in variants(path):
            try:
                found[path.stem].update(faults(path, sampled, source))
            except Exception as error:
                found[path.stem].add(f"{type(error).__name__}: {error}")
    return found


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])  # its configs need its own checks, and not the installed ones
    results = check(Path(sys.argv[1]))
    for name, each in results.items():
        print(f"{name}: {'; '.join(sorted(each)) or 'passes'}")
    print(f"{sum(not each for each in results.values())} of {len(results)} configs pass.")
    sys.exit(not results or any(results.values()))
