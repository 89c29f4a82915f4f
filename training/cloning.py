"""Rebuild the bundled heads: `python -m grpo_probe.training.cloning --out FOLDER`."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
import tyro
from torch import Tensor, nn

from grpo_probe.decoders import flow
from grpo_probe.decoders.settings import Decoder
from grpo_probe.policies.bundled import features
from grpo_probe.policies.bundled.flow_head import BundledFlowHead, BundledStudent, FlowContext
from grpo_probe.policies.bundled.token_head import BundledTokenHead, TokenContext, tokenise
from grpo_probe.policies.bundled.weights import BundledHead, save_head
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.execution import WorkerSettings, usable_cores
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.runner import Runner
from grpo_probe.probe.rollout.stack import open_pool
from grpo_probe.sim.pool import Pool
from grpo_probe.sim.start import Start
from grpo_probe.training.demonstrations import collect_demonstrations

CHOOSING_SEEDS = range(1000, 1100)
HELD_OUT_SEEDS = range(2000, 2200)
# The middle of 30-70%, so that the luck of 100 seeds leaves the true rate inside that band.
_STOP_BETWEEN = (0.4, 0.6)
_FIRST_CHECK_STEP = 50
_STEPS_BETWEEN_CHECKS_RATIO = 1.15
_BATCH = 256
_LEARNING_RATE = 3e-3
_WARM_UP_STEPS = 50
_TEACHER_STEPS = 10

Loss = Callable[[Tensor], Tensor]  # from the indices of a minibatch


def token_loss(head: BundledTokenHead, states: Tensor, chunks: Tensor) -> Loss:
    tokens = tokenise(chunks)
    head.allow_range_of(tokens)

    def loss(rows: Tensor) -> Tensor:
        context = TokenContext(head.encoder(states[rows]), origin=torch.empty(0))
        logits = head.all_logits(context, tokens[rows])
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[rows].flatten())

    return loss


def flow_matching_loss(head: BundledFlowHead, states: Tensor, chunks: Tensor) -> Loss:
    def loss(rows: Tensor) -> Tensor:
        clean, t = chunks[rows], torch.rand(len(rows), 1)
        noisy = torch.lerp(clean, torch.randn_like(clean), t[:, :, None])
        return nn.functional.mse_loss(head.clean_chunk(head.encoder(states[rows]), noisy, t), clean)

    return loss


def distillation_loss(student: BundledStudent, teacher: BundledFlowHead, states: Tensor) -> Loss:
    def loss(rows: Tensor) -> Tensor:
        noise = torch.randn(len(rows), *teacher.noise_shape)
        with torch.no_grad():
            context = FlowContext(teacher.encoder(states[rows]), origin=torch.empty(0))
            target = flow.euler(lambda x, t: teacher.velocity(context, x, t), noise, _TEACHER_STEPS)
        guess = student.clean_chunk(student.encoder(states[rows]), noise, torch.ones(1, 1))
        return nn.functional.mse_loss(guess, target)

    return loss


def success_rate(head: BundledHead, seeds: range, pool: Pool) -> float:
    """The share of seeds that the head solves with its anchor's decoder."""
    if isinstance(head, BundledTokenHead):
        decoder = Decoder("greedy")
    else:
        decoder = Decoder("euler", steps=1 if head.one_step else _TEACHER_STEPS)
    cell = Cell("evaluation", "head", decoder, None, draws=1)
    episodes = Runner(Plan(), {"head": head}, pool).run(Job(cell, Start(seed), 0) for seed in seeds)
    return sum(bool(episode.row()["success"]) for episode in episodes) / len(seeds)


def fit(
    head: BundledHead, loss: Loss, examples: int, steps: int, is_done: Callable[[], bool]
) -> int:
    """Train until `is_done`, which is asked at widening intervals, and return the steps taken."""
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.01)
    next_check = _FIRST_CHECK_STEP
    for step in range(1, steps + 1):
        decay = 0.5 + 0.5 * math.cos(math.pi * step / steps)
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(step / _WARM_UP_STEPS, decay)
        optimiser.zero_grad()
        loss(torch.randint(examples, (_BATCH,))).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimiser.step()
        if step == next_check:
            next_check = math.ceil(step * _STEPS_BETWEEN_CHECKS_RATIO)
            if is_done():
                return step
    return steps


def rebuild(
    out: Path, steps: int = 2000, stop_early: bool = True, demonstrations: int = 2000
) -> None:
    """Clone the token and flow heads from the expert, and distil the student.

    Args:
        out: Where to write ar.safetensors, flow.safetensors and student.safetensors.
        steps: The length of each head's training schedule.
        stop_early: Stop each head at the first check that finds 40-60% success.
        demonstrations: How many expert episodes to clone.
    """
    started = time.monotonic()
    out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # so that the weights do not depend on the number of cores
    demos = collect_demonstrations(demonstrations)
    states = features.state_features(demos.observations)
    origins = features.chunk_origin(demos.observations)
    chunks = features.normalise(torch.from_numpy(demos.actions), origins)
    print(f"{len(chunks)} expert chunks after {time.monotonic() - started:.0f} s", flush=True)

    with open_pool(Plan(), min(usable_cores(), 8), WorkerSettings()) as pool:

        def train(name: str, head: BundledHead, loss: Loss) -> None:
            def is_done() -> bool:
                low, high = _STOP_BETWEEN
                return stop_early and low <= success_rate(head, CHOOSING_SEEDS, pool) <= high

            taken = fit(head, loss, len(chunks), steps, is_done)
            success = success_rate(head, HELD_OUT_SEEDS, pool)
            notes = {"steps": str(taken), "held_out_success": str(success)}
            save_head(head, out / f"{name}.safetensors", notes)
            print(
                f"{name}: {taken} steps, {success:.1%} success on {len(HELD_OUT_SEEDS)} held-out "
                f"seeds, after {time.monotonic() - started:.0f} s",
                flush=True,
            )

        torch.manual_seed(0)
        token_head = BundledTokenHead()
        train("ar", token_head, token_loss(token_head, states, chunks))
        torch.manual_seed(0)
        teacher = BundledFlowHead()
        train("flow", teacher, flow_matching_loss(teacher, states, chunks))
        student = BundledStudent()
        student.load_state_dict(teacher.state_dict())
        train("student", student, distillation_loss(student, teacher, states))


if __name__ == "__main__":
    tyro.cli(rebuild)
