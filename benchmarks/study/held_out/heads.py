"""Each held-out policy: a cloned head, and what is then done to it."""

from pathlib import Path
from typing import Literal, NamedTuple

import torch
from filelock import FileLock
from safetensors.torch import load_file, save

from benchmarks.study.held_out import networks
from benchmarks.study.held_out.tasks import TASKS
from grpo_probe.text import write_atomically

LOST_BLOCK = 2
MUTED_SHARE = 0.01


class Recipe(NamedTuple):
    task: str
    kind: Literal["ar", "flow", "gaussian"]
    skill: Literal["none", "half", "full"] = "half"
    # One block of the trunk is lost, and comes back in this way.
    recovery: Literal["checkfree", "copied", "reinitialised"] | None = None
    # A frozen head acts. This one adds a hundredth of its difference, or moves the wrist alone.
    reach: Literal["muted", "wrist"] | None = None


def prepare(recipe: Recipe, folder: Path) -> None:
    """Train the teacher and clone the heads that a recipe needs, unless they are there."""
    torch.set_num_threads(1)
    with FileLock(folder / f"{recipe.task}.lock"):
        if not _path(recipe._replace(skill="full"), folder, "demonstrations").exists():
            from benchmarks.study.held_out.teachers import demonstrations

            for skill, tensors in demonstrations(TASKS[recipe.task]).items():
                path = _path(recipe._replace(skill=skill), folder, "demonstrations")
                write_atomically(path, save(tensors))
        for kind in {recipe.kind, "gaussian" if recipe.reach else recipe.kind}:
            if recipe.skill != "none" and not (path := _path(recipe, folder, kind)).exists():
                head, shown = _untrained(recipe, folder, kind)
                write_atomically(path, save(networks.clone(head, shown).state_dict()))


def build(recipe: Recipe, folder: Path):
    head = _cloned(recipe, folder, recipe.kind)
    if recipe.recovery:
        recover(head.trunk, LOST_BLOCK, recipe.recovery)
    if recipe.reach:
        _limit_reach(head, _cloned(recipe, folder, "gaussian"), recipe.reach)
    return head


@torch.no_grad()
def recover(trunk: networks.Trunk, lost: int, recovery: str) -> None:
    """CheckFree (arXiv 2506.15461) averages the two neighbours, by their last gradient norms."""
    if recovery == "reinitialised":
        trunk.blocks[lost].reset_parameters()
        return
    before, after = trunk.gradient_norms[[lost - 1, lost + 1]]
    share_of_next = after / (before + after) if recovery == "checkfree" else 0.0
    blocks = (trunk.blocks[number].parameters() for number in (lost - 1, lost, lost + 1))
    for previous, own, following in zip(*blocks, strict=True):
        own.copy_(torch.lerp(previous, following, share_of_next))


def _limit_reach(head, frozen: networks.Gaussian, reach: str) -> None:
    chunk, say = head.chunk, torch.full_like(head.limit, MUTED_SHARE)
    if reach == "wrist":
        say = torch.eye(len(head.limit))[-1]
    frozen.requires_grad_(False)
    head.chunk = lambda seen, shares: chunk(seen, frozen.trunk(seen).lerp(shares.clamp(-1, 1), say))


def _path(recipe: Recipe, folder: Path, what: str) -> Path:
    skill = "half" if recipe.skill == "none" else recipe.skill  # for the observations' scale
    return folder / f"{recipe.task}-{skill}-{what}.safetensors"


def _untrained(recipe: Recipe, folder: Path, kind: str):
    torch.manual_seed(0)
    shown = load_file(_path(recipe, folder, "demonstrations"))
    return networks.HEADS[kind](shown), shown


def _cloned(recipe: Recipe, folder: Path, kind: str):
    head, _ = _untrained(recipe, folder, kind)
    if recipe.skill != "none":
        head.load_state_dict(load_file(_path(recipe, folder, kind)))
    return head
