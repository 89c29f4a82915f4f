"""Flow samplers. Time runs from 1 (noise) to 0 (the action chunk) in equal steps."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

Velocity: TypeAlias = Callable[[Tensor, float], Tensor]


class Gaussian(NamedTuple):
    """The distribution of x after one stochastic step."""

    mean: Tensor
    std: float


class FlowSample(NamedTuple):
    """A batch of paths from noise to a chunk."""

    path: Tensor  # (batch, steps + 1, *noise_shape)
    drawn: Tensor  # (batch, steps): whether the step was stochastic
    log_prob: Tensor  # (batch, steps), and 0 where the step was not
    means: Tensor  # (batch, steps, *noise_shape): where each stochastic step was centred
    stds: list[float]  # of each step


NoisyStep: TypeAlias = Callable[[Tensor, Tensor, int, int, float], Gaussian]


def grid_time(step: int, steps: int) -> float:
    """The time at the start of a step."""
    # This form, in Python floats, is the one that matches LeRobot's sampler bit for bit.
    return 1.0 + step * (-1.0 / steps) if step < steps else 0.0


def euler_step(x: Tensor, v: Tensor, steps: int) -> Tensor:
    return x + (-1.0 / steps) * v


def euler(velocity: Velocity, x: Tensor, steps: int) -> Tensor:
    """Integrate the ODE from the initial noise `x`, (batch, *noise_shape)."""
    for step in range(steps):
        x = euler_step(x, velocity(x, grid_time(step, steps)), steps)
    return x


def heun(velocity: Velocity, x: Tensor, steps: int) -> Tensor:
    """Integrate to second order. The last step is Euler's, so no head is asked for t = 0."""
    for step in range(steps):
        v = velocity(x, grid_time(step, steps))
        if step < steps - 1:
            v = 0.5 * (v + velocity(euler_step(x, v, steps), grid_time(step + 1, steps)))
        x = euler_step(x, v, steps)
    return x


def sde_step(x: Tensor, v: Tensor, step: int, steps: int, noise_level: float) -> Gaussian:
    """Flow-GRPO's step, whose drift makes up for the noise that it adds."""
    t = grid_time(step, steps)
    # At the first step 1 - t is 0, so the second step's time is used in the denominator.
    sigma = noise_level * math.sqrt(t / (1 - grid_time(max(step, 1), steps)))
    predicted_noise = x + (1 - t) * v
    drift = v + sigma**2 / (2 * t) * predicted_noise
    return Gaussian(euler_step(x, drift, steps), sigma * math.sqrt(1 / steps))


def cps_step(x: Tensor, v: Tensor, step: int, steps: int, noise_level: float) -> Gaussian:
    """The coefficient-preserving step, which swaps part of the predicted noise for fresh noise."""
    t, t_next = grid_time(step, steps), grid_time(step + 1, steps)
    predicted_chunk, predicted_noise = x - t * v, x + (1 - t) * v
    angle = math.pi * noise_level / 2
    mean = (1 - t_next) * predicted_chunk + t_next * math.cos(angle) * predicted_noise
    return Gaussian(mean, t_next * math.sin(angle))


STEPS: dict[str, NoisyStep] = {"sde": sde_step, "onestep": sde_step, "cps": cps_step}


def gaussian_log_prob(x: Tensor, gaussian: Gaussian, acts: Tensor | None = None) -> Tensor:
    """(batch,) float64 log densities, summed over the values that `acts` marks, or else all."""
    z = ((x.double() - gaussian.mean.double()) / gaussian.std).flatten(1)
    count: Tensor | int = z.shape[1]
    if acts is not None:
        z, count = z.where(acts.flatten(1), 0.0), acts.flatten(1).sum(dim=1).double()
    return -0.5 * z.square().sum(dim=1) - count * math.log(gaussian.std * math.sqrt(math.tau))


def sample_path(
    velocity: Velocity,
    x: Tensor,
    step_noise: Tensor,
    take_step: NoisyStep,
    noise_level: float,
    only_step: Tensor | None = None,
) -> FlowSample:
    """Sample from the initial noise `x`, with `step_noise` of (batch, steps, *noise_shape).

    `only_step`, (batch,), makes that one step of each row stochastic and the rest Euler's.
    """
    batch, steps = step_noise.shape[:2]
    path, gaussians = [x], []
    drawn = torch.zeros((batch, steps), dtype=torch.bool, device=x.device)
    log_prob = torch.zeros((batch, steps), dtype=torch.float64, device=x.device)
    for step in range(steps):
        v = velocity(x, grid_time(step, steps))
        gaussian = take_step(x, v, step, steps, noise_level)
        x_next = gaussian.mean + gaussian.std * step_noise[:, step]
        if gaussian.std > 0:
            drawn[:, step] = True if only_step is None else only_step == step
            log_prob[:, step] = gaussian_log_prob(x_next, gaussian)
        if only_step is not None:
            others = only_step != step
            x_next[others] = euler_step(x, v, steps)[others]
        x = x_next
        path.append(x)
        gaussians.append(gaussian)
    means, stds = torch.stack([g.mean for g in gaussians], dim=1), [g.std for g in gaussians]
    return FlowSample(torch.stack(path, dim=1), drawn, log_prob.where(drawn, 0.0), means, stds)
