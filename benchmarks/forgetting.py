"""Whether `train --watch` finds forgetting, in a flow head cloned from three Meta-World experts.

The pilot trains on one task with a biased sensor, and watches the three tasks as they were cloned.
Meta-World needs an older MuJoCo, and so an environment of its own:

    uv venv .venv-metaworld
    uv pip install -p .venv-metaworld -e . "mujoco==3.3.*" "metaworld==3.*"
    .venv-metaworld/bin/python -m benchmarks.forgetting
"""

import warnings
from pathlib import Path

import numpy as np
import torch
import tyro
from metaworld.policies import ENV_POLICY_MAP
from safetensors.torch import load_file, save
from torch import Tensor, nn

import grpo_probe
from benchmarks import forgetting_env
from benchmarks.cloned.case import factory_file
from benchmarks.cloned.networks import clone
from benchmarks.forgetting_env import OBSERVATION_SIZE, TASKS, MetaWorld
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.results import TrainingResult

TRAINED_TASK = "push-v3+2cm"
CELL = "flow-sde0.5"
PILOT_STEPS, GROUPS, HELD_OUT_SEEDS = 15, 32, 60

CHUNK_TICKS, WIDTH = 4, 128
CLONING_STEPS = 8_000
DEMONSTRATION_SEEDS = range(500_000, 500_100)  # clear of the probe's and the pilot's
DEMONSTRATION_NOISE = 0.3  # on the actions that run, so that the experts show how to recover


class Flow(nn.Module):
    """One network for all the tasks."""

    noise_shape = (CHUNK_TICKS, 4)
    context_is_reusable = True

    def __init__(self) -> None:
        super().__init__()
        values = CHUNK_TICKS * 4
        self.register_buffer("centre", torch.zeros(OBSERVATION_SIZE))
        self.register_buffer("scale", torch.ones(OBSERVATION_SIZE))
        self.body = nn.Sequential(
            nn.Linear(OBSERVATION_SIZE + values + 1, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, values),
        )

    def encode(self, observations: np.ndarray | Tensor) -> Tensor:
        return (torch.as_tensor(observations) - self.centre) / self.scale

    def velocity(self, seen: Tensor, x: Tensor, t: float | Tensor) -> Tensor:
        inputs = torch.cat([seen, x.flatten(1), t * torch.ones(len(x), 1)], dim=1)
        return self.body(inputs).view_as(x)

    def to_actions(self, seen: Tensor, x: Tensor) -> Tensor:
        return x.clamp(-1, 1)

    def cloning_loss(self, observations: Tensor, chunks: Tensor) -> Tensor:
        t, noise = torch.rand(len(chunks), 1), torch.randn_like(chunks)
        x = torch.lerp(chunks, noise, t[:, None])
        velocity = self.velocity(self.encode(observations), x, t)
        return nn.functional.mse_loss(velocity, noise - chunks)


def demonstrations() -> dict[str, Tensor]:
    """Each tick's observation, and the expert's chunk from there, (ticks, CHUNK_TICKS, 4)."""
    warnings.filterwarnings("ignore", "Constant")  # the experts warn that their actions get clipped
    rng, observations, chunks = np.random.default_rng(0), [], []
    for task in TASKS:
        env, expert = MetaWorld(task), ENV_POLICY_MAP[task]()
        for seed in DEMONSTRATION_SEEDS:
            observation, _ = env.reset(seed=seed)
            actions, has_ended = [], False
            while not has_ended:
                observations.append(observation)
                actions.append(expert.get_action(env.true_state.copy()).clip(-1, 1))
                noisy = actions[-1] + rng.normal(0, DEMONSTRATION_NOISE, 4)
                observation, _, terminated, truncated, _ = env.step(noisy.clip(-1, 1))
                has_ended = terminated or truncated
            padded = actions + [actions[-1]] * CHUNK_TICKS
            chunks += [padded[tick : tick + CHUNK_TICKS] for tick in range(len(actions))]
    return {
        "observations": torch.tensor(np.array(observations)),
        "actions": torch.tensor(np.array(chunks), dtype=torch.float32),
    }


def cloned_policy(folder: Path) -> str:
    """Clone the head, unless the folder has its weights, and return the name of its factory."""
    path = folder / "clone.safetensors"
    if not path.exists():
        torch.set_num_threads(1)
        torch.manual_seed(0)
        head, shown = Flow(), demonstrations()
        head.centre = shown["observations"].mean(dim=0)
        head.scale = shown["observations"].std(dim=0)
        write_atomically(path, save(clone(head, shown, CLONING_STEPS).state_dict()))
    imports = "from benchmarks.forgetting import load"
    return factory_file(folder, "clone", imports, f"load(HERE / {path.name!r})")


def load(path: Path) -> Flow:
    head = Flow()
    head.load_state_dict(load_file(path))
    return head.eval()


def print_tasks(result: TrainingResult) -> None:
    """Each task's success under the usual evaluation, on held-out starts."""
    print(f"{'task':26}{'trained':9}{'before':8}{'after':7}{'gain [95%]':22}fell")
    for name, task in result.tasks.items():
        success = task.held_out[result.usual_evaluation]["success"]
        low, high = success.ci95
        gain = f"{success.gain:+.0%} [{low:+.0%}, {high:+.0%}]"
        print(
            f"{name:26}{'yes' if task.trained else 'no':9}{success.before:<8.0%}"
            f"{success.after:<7.0%}{gain:22}{'yes' if task.has_fallen else 'no'}"
        )


def main(out: Path = Path("runs/forgetting"), method: str = "grpo", workers: int = 1) -> None:
    """Clone, probe and pilot in `out`. What is already there is reused."""
    out.mkdir(parents=True, exist_ok=True)
    reads = grpo_probe.run(
        policy=cloned_policy(out),
        env=f"{forgetting_env.__file__}:MetaWorld",
        env_kwargs={"task": TRAINED_TASK},
        reward="success",
        cells=CELL,
        flow_steps=5,
        hedge_noise_level=0.0,
        seeds=range(30),
        workers=workers,
        out=out / "probe",
    )
    print(f"Probe: {reads.advice.decision}", flush=True)
    result = grpo_probe.train(
        out / "probe",
        cell=CELL,
        method=method,
        steps=PILOT_STEPS,
        groups=GROUPS,
        held_out_seeds=HELD_OUT_SEEDS,
        watch=f"task={','.join(TASKS)}",
        workers=workers,
        out=out / f"pilot-{method}",
    )
    print_tasks(result)
    codes = ", ".join(each.code for each in result.advice.coded_reasons)
    print(f"Pilot: {result.advice.decision} ({codes}), with the outcome {result.outcome}")


if __name__ == "__main__":
    tyro.cli(main)
