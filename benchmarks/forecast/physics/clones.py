"""Token, flow and Gaussian heads that give chunks of actions, cloned from an env's expert."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from grpo_probe.text import write_atomically

CHUNK_TICKS, WIDTH, KEYPOINTS = 4, 96, 8
_LEVELS = torch.linspace(-1, 1, 21)
_FIRST_SEED = 500_000  # clear of the probe's and the trainings'
_SHAKE = 0.2  # on the actions that run, so that the expert shows how to recover
_STEPS, _BATCH = 3_000, 128


class _Head(nn.Module):
    context_is_reusable = True

    def __init__(self, state: int, actions: int, camera: bool, more_inputs: int, outputs: int):
        super().__init__()
        self.shape = CHUNK_TICKS, actions
        self.register_buffer("centre", torch.zeros(state))
        self.register_buffer("scale", torch.ones(state))
        self.eye = nn.Conv2d(3, KEYPOINTS, 2, stride=2) if camera else None
        inputs = state + 2 * KEYPOINTS * camera + more_inputs
        self.body = nn.Sequential(
            *(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()),
            *(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs)),
        )

    def encode(self, observations: dict) -> Tensor:
        seen = (torch.as_tensor(observations["state"]) - self.centre) / self.scale
        if self.eye is None:
            return seen
        # Each feature map gives the place where it is brightest.
        maps = self.eye(torch.as_tensor(observations["image"]).permute(0, 3, 1, 2) / 25)
        weights = maps.flatten(2).softmax(2).view_as(maps)
        places = torch.linspace(-4, 4, maps.shape[-1])
        return torch.cat([seen, weights.sum(2) @ places, weights.sum(3) @ places], dim=1)


class Flow(_Head):
    def __init__(self, state: int, actions: int, camera: bool) -> None:
        super().__init__(state, actions, camera, CHUNK_TICKS * actions + 1, CHUNK_TICKS * actions)
        self.noise_shape = self.shape

    def velocity(self, seen: Tensor, x: Tensor, t: float | Tensor) -> Tensor:
        inputs = torch.cat([seen, x.flatten(1), t * torch.ones(len(x), 1)], dim=1)
        return self.body(inputs).view_as(x)

    def to_actions(self, seen: Tensor, x: Tensor) -> Tensor:
        return x.clamp(-1, 1)

    def cloning_loss(self, observations: dict, chunks: Tensor) -> Tensor:
        t, noise = torch.rand(len(chunks), 1), torch.randn_like(chunks)
        x = torch.lerp(chunks, noise, t[:, None])
        velocity = self.velocity(self.encode(observations), x, t)
        return nn.functional.mse_loss(velocity, noise - chunks)


class Gaussian(_Head):
    def __init__(self, state: int, actions: int, camera: bool) -> None:
        super().__init__(state, actions, camera, 0, CHUNK_TICKS * actions)
        self.log_std = nn.Parameter(torch.full((actions,), -1.0))

    def mean_and_std(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.body(seen).view(-1, *self.shape)
        return mean, self.log_std.exp().expand_as(mean)

    def to_actions(self, seen: Tensor, x: Tensor) -> Tensor:
        return x.clamp(-1, 1)

    def cloning_loss(self, observations: dict, chunks: Tensor) -> Tensor:
        normal = torch.distributions.Normal(*self.mean_and_std(self.encode(observations)))
        return -normal.log_prob(chunks).mean()


class Tokens(_Head):
    """A token for each value of the chunk, all from one forward pass."""

    stop_token = None

    def __init__(self, state: int, actions: int, camera: bool) -> None:
        super().__init__(state, actions, camera, 0, CHUNK_TICKS * actions * len(_LEVELS))
        self.max_tokens = CHUNK_TICKS * actions

    def encode(self, observations: dict) -> Tensor:
        return self.body(super().encode(observations)).view(-1, self.max_tokens, len(_LEVELS))

    def next_logits(self, logits: Tensor, tokens: Tensor) -> Tensor:
        return logits[:, tokens.shape[1]]

    def all_logits(self, logits: Tensor, tokens: Tensor) -> Tensor:
        return logits[:, : tokens.shape[1]]

    def to_actions(self, logits: Tensor, tokens: Tensor) -> tuple[Tensor, np.ndarray]:
        return _LEVELS[tokens].view(-1, *self.shape), np.ones(len(tokens), bool)

    def cloning_loss(self, observations: dict, chunks: Tensor) -> Tensor:
        tokens = (chunks.flatten(1)[..., None] - _LEVELS).abs().argmin(dim=-1)
        return nn.functional.cross_entropy(self.encode(observations).flatten(0, 1), tokens.ravel())


HEADS = {"ar": Tokens, "flow": Flow, "gaussian": Gaussian}


def demonstrations(envs: list[gym.Env], episodes: int) -> tuple[dict[str, Tensor], Tensor]:
    """Each tick's observation, and the expert's chunk from there, (ticks, CHUNK_TICKS, actions)."""
    rng, observations, chunks = np.random.default_rng(0), [], []
    for env in envs:
        for seed in range(_FIRST_SEED, _FIRST_SEED + episodes):
            env.reset(seed=seed)
            actions, has_ended = [], False
            while not has_ended:
                observations.append(env.observe())
                actions.append(env.expert().clip(-1, 1))
                shaken = actions[-1] + rng.normal(0, _SHAKE, len(actions[-1]))
                has_ended = any(env.step(shaken.clip(-1, 1))[2:4])
            padded = actions + [actions[-1]] * CHUNK_TICKS
            chunks += [padded[tick : tick + CHUNK_TICKS] for tick in range(len(actions))]
    seen = {key: torch.tensor(np.array([o[key] for o in observations])) for key in observations[0]}
    return seen, torch.tensor(np.array(chunks), dtype=torch.float32)


def clone(family: str, envs: list[gym.Env], episodes: int, path: Path) -> None:
    torch.manual_seed(0)
    seen, chunks = demonstrations(envs, episodes)
    sizes = seen["state"].shape[1], chunks.shape[2], "image" in seen
    head = HEADS[family](*sizes)
    head.centre, head.scale = seen["state"].mean(dim=0), seen["state"].std(dim=0) + 0.01
    optimiser = torch.optim.Adam(head.parameters(), fused=True)
    for step in range(_STEPS):
        optimiser.param_groups[0]["lr"] = 4e-3 * min(1, 2 - 2 * step / _STEPS)
        rows = torch.randint(len(chunks), (_BATCH,))
        optimiser.zero_grad()
        head.cloning_loss({key: each[rows] for key, each in seen.items()}, chunks[rows]).backward()
        optimiser.step()
    write_atomically(path, save(head.state_dict() | {"sizes": torch.tensor(sizes)}))


def load_clone(family: str, path: Path) -> nn.Module:
    weights = load_file(path)
    head = HEADS[family](*weights.pop("sizes").tolist())
    head.load_state_dict(weights)
    return head.eval()
