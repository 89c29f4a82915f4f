"""Policies that other people trained, read from clones of their repositories.

All publish pickles. Only the arrays are taken from those, and none of their code is run.
"""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

_ARRAY_MAKERS = {
    "_reconstruct": np.empty(0).__reduce__()[0],
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "OrderedDict": dict,
    "_load_from_bytes": lambda stored: torch.load(io.BytesIO(stored), weights_only=True),
    "_rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "_rebuild_parameter": lambda tensor, *_: tensor,
}


class _Record:
    """It stands in for every other class or function, and only keeps the state that it is given."""

    def __init__(self, *arguments):
        pass

    def __setstate__(self, state):
        self.__dict__.update(state if isinstance(state, dict) else {})


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module, name):
        return _ARRAY_MAKERS.get(name, _Record)


def _unpickled(path: Path):
    return _ArraysOnly(io.BytesIO(path.read_bytes()), encoding="latin1").load()


def _linear(weight: torch.Tensor, bias: torch.Tensor) -> nn.Linear:
    linear = nn.Linear(*weight.shape[::-1])
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear


class GaussianMlp(nn.Module):
    """`layers` are pairs of a weight and a bias. `seen` and `acted` are a shift and a scale."""

    def __init__(self, layers, activation, log_std, seen, acted=(0, 1), clip=torch.inf):
        super().__init__()
        modules = []
        for weight, bias in layers:
            modules += [_linear(weight, bias), activation()]
        self.net, self.log_std = nn.Sequential(*modules[:-1]), nn.Parameter(log_std.clone())
        self.seen, self.acted = ([torch.tensor(np.float32(n)) for n in e] for e in (seen, acted))
        self.clip = clip

    def encode(self, observations):
        seen = (torch.as_tensor(observations, dtype=torch.float32) - self.seen[0]) / self.seen[1]
        return seen.clamp(-self.clip, self.clip)

    def mean_and_std(self, seen):
        mean = (self.acted[0] + self.acted[1] * self.net(seen))[:, None]
        return mean, self.log_std.exp().expand_as(mean)

    def to_actions(self, seen, x):
        return x.clamp(-1, 1)


def adroit(clones: str, task: str) -> GaussianMlp:
    """From aravindr93/hand_dapg at commit 9a1de23."""
    policy = _unpickled(Path(clones, "hand_dapg/dapg/policies", f"{task}-v0.pickle"))
    linears = policy.model._modules["fc_layers"]._modules.values()
    layers = [(each._parameters["weight"], each._parameters["bias"]) for each in linears]
    known = {key: each for key, each in policy.model.transformations.items() if each is not None}
    seen = known.get("in_shift", 0), known.get("in_scale", 1) + 1e-8
    acted = known.get("out_shift", 0), known.get("out_scale", 1)
    return GaussianMlp(layers, nn.Tanh, policy.log_std, seen, acted)


def zoo(clones: str, algorithm: str, task: str) -> GaussianMlp:
    """From DLR-RM/rl-trained-agents at commit cd35bde."""
    stem = Path(clones, "rl-trained-agents", algorithm, f"{task}-v3_1", f"{task}-v3")
    archive = zipfile.ZipFile(f"{stem}.zip")
    weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
    names = "mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net"
    layers = [(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in names]
    is_relu = "ReLU" in json.loads(archive.read("data"))["policy_kwargs"].get("activation_fn", "")
    stored = _unpickled(stem / "vecnormalize.pkl")
    seen = stored.obs_rms.mean, np.sqrt(stored.obs_rms.var + stored.epsilon)
    activation = nn.ReLU if is_relu else nn.Tanh
    return GaussianMlp(layers, activation, weights["log_std"], seen, clip=stored.clip_obs)


class SquashedGaussian(nn.Module):
    """The actor of SAC or TQC, from the same commit. Its std depends on what it sees."""

    def __init__(self, clones: str, algorithm: str, task: str) -> None:
        super().__init__()
        stem = Path(clones, "rl-trained-agents", algorithm, f"{task}_1", task)
        stored = zipfile.ZipFile(f"{stem}.zip").read("policy.pth")
        weights = torch.load(io.BytesIO(stored), "cpu", weights_only=True)
        first, second, self.mean, self.log_std = (
            _linear(weights[f"actor.{name}.weight"], weights[f"actor.{name}.bias"])
            for name in ("latent_pi.0", "latent_pi.2", "mu", "log_std")
        )
        self.body = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())
        self.centre, self.scale, self.clip = 0.0, 1.0, torch.inf
        if (stem / "vecnormalize.pkl").exists():
            normaliser = _unpickled(stem / "vecnormalize.pkl")
            parts = [each for _, each in sorted(normaliser.obs_rms.items())]
            self.centre = np.concatenate([each.mean for each in parts])
            self.scale = np.sqrt(np.concatenate([each.var for each in parts]) + normaliser.epsilon)
            self.clip = normaliser.clip_obs

    def encode(self, observations):
        seen = (np.asarray(observations) - self.centre) / self.scale
        return torch.tensor(seen, dtype=torch.float32).clamp(-self.clip, self.clip)

    def mean_and_std(self, seen):
        hidden = self.body(seen)[:, None]
        return self.mean(hidden), self.log_std(hidden).clamp(-20, 2).exp()

    def to_actions(self, seen, x):
        return x.tanh()


class PushTFlow(nn.Module):
    """From Kqp1227/homework_spring2026 at commit c6bcb27. Its time runs the other way.

    It normalises by PushT's demonstrations, as humanoid-collective/diffusion_policy_soup holds
    them at commit 091389f.
    """

    noise_shape = 8, 2

    def __init__(self, clones: str, step: int) -> None:
        import zarr

        super().__init__()
        run = Path(clones, "homework_spring2026/submit_hw1/exp/flow/wandb/files")
        checkpoint = run / f"checkpoints/checkpoint_step_{step}.pkl"
        modules = []
        for weight, bias in _layers_in_an_archive(checkpoint):
            modules += [_linear(weight, bias), nn.ReLU()]
        self.net = nn.Sequential(*modules[:-1])
        folder = Path(clones, "diffusion_policy_soup/data/pusht/pusht_cchi_v7_replay.zarr/data")
        states, actions = (zarr.open(folder / name, "r")[:] for name in ("state", "action"))
        self.seen = torch.tensor(np.array([states.mean(axis=0), states.std(axis=0)]))
        self.acted = torch.tensor(np.array([actions.mean(axis=0), actions.std(axis=0)]))

    def encode(self, observations):
        return (torch.as_tensor(observations, dtype=torch.float32) - self.seen[0]) / self.seen[1]

    def velocity(self, seen, x, t):
        inputs = torch.cat([seen, x.flatten(1), (1 - t) * torch.ones(len(x), 1)], dim=1)
        return -self.net(inputs).view_as(x)

    def to_actions(self, seen, x):
        return (self.acted[0] + self.acted[1] * x).clamp(0, 512)


def _layers_in_an_archive(path: Path) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The weight and bias of each layer of `net`, in a whole float32 module that torch saved."""
    archive = zipfile.ZipFile(path)
    root = archive.namelist()[0].split("/")[0]

    class FromTheArchive(_ArraysOnly):
        def persistent_load(self, saved):
            stored = bytearray(archive.read(f"{root}/data/{saved[2]}"))
            return torch.frombuffer(stored, dtype=torch.float32)

        def find_class(self, module, name):
            if name == "_rebuild_tensor_v2":
                return lambda flat, offset, size, stride, *_: flat.as_strided(size, stride, offset)
            return super().find_class(module, name)

    policy = FromTheArchive(io.BytesIO(archive.read(f"{root}/data.pkl"))).load()
    layers = [each._parameters for each in policy._modules["net"]._modules.values()]
    return [(each["weight"], each["bias"]) for each in layers if each]
