"""An LSTM that rsl_rl trained and legged_gym exported, as a recurrent Gaussian head.

grpo-probe run --policy examples/legged_lstm.py:Actor --env examples/h1_env.py:Walk \
    --std-scales 1 --effect 2 --until-sure

That probes Unitree's published H1 walker, from a clone of unitreerobotics/unitree_rl_gym in the
current folder.
"""

import pickle
import zipfile
from pathlib import Path

import torch
from torch import nn

EXPORTED = "unitree_rl_gym/deploy/pre_train/h1/motion.pt"
STD = 0.3  # an export drops the std, so give the one that you would train with


class Inert:
    def __init__(self, *_):
        pass


class OnlyTensors(pickle.Unpickler):
    """It reads the float32 tensors of a TorchScript file, and runs none of its code."""

    def __init__(self, path):
        (self.folder,) = zipfile.Path(Path(path)).iterdir()
        super().__init__((self.folder / "data.pkl").open("rb"))

    def find_class(self, module, name):
        return self.tensor if name == "_rebuild_tensor_v2" else Inert

    def persistent_load(self, key):
        stored = bytearray((self.folder / "data" / key[2]).read_bytes())
        return torch.frombuffer(stored, dtype=torch.float32)

    def tensor(self, storage, offset, shape, strides, *_):
        return storage.as_strided(shape, strides, offset)


class Actor(nn.Module):
    """The export keeps one robot's state in its buffers, so its layers are built anew here."""

    def __init__(self, device="cpu"):
        super().__init__()
        saved = OnlyTensors(EXPORTED).load()
        first, last = vars(saved.actor)["0"], vars(saved.actor)["2"]
        layers = [nn.Linear(*reversed(each.weight.shape)) for each in (first, last)]
        self.memory = nn.LSTM(saved.memory.weight_ih_l0.shape[1], first.weight.shape[1])
        self.actor = nn.Sequential(layers[0], nn.ELU(), layers[1])
        for ours, theirs in zip((self.memory, *layers), (saved.memory, first, last), strict=True):
            ours.load_state_dict({name: vars(theirs)[name] for name in ours.state_dict()})
        self.device = device
        self.to(device)

    def initial_state(self, batch):
        return dict.fromkeys("hc", torch.zeros(batch, self.memory.hidden_size, device=self.device))

    def encode(self, observations, state):
        seen = torch.as_tensor(observations, device=self.device)[None]
        out, (h, c) = self.memory(seen, (state["h"][None], state["c"][None]))
        return self.actor(out[0]), {"h": h[0], "c": c[0]}

    def mean_and_std(self, mean):
        return mean[:, None], torch.full_like(mean[:, None], STD)

    def to_actions(self, context, x):
        return x
