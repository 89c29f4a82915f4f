"""Record the expert as a LeRobotDataset, to fine-tune a VLA on."""

import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError
from grpo_probe.extras import require_extra
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.pick_place import scene, so101
from grpo_probe.sim.pick_place.env import PickPlaceEnv
from grpo_probe.sim.pick_place.expert import Expert

REPO_ID = "local/pick_place"


def record_demos(
    folder: Path, episodes: int, first_seed: int, image_size: int, say: Callable[[str], None]
) -> None:
    """Record successful episodes only. The folder appears once it is whole."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"out: {folder} exists already; choose a new folder.")
    require_extra("lerobot", "demos")
    os.environ.setdefault("SVT_LOG", "1")  # the video encoder prints a page for each episode
    from lerobot.datasets import LeRobotDataset

    env, expert = PickPlaceEnv(cameras=True, image_size=image_size), Expert()
    env.reset()  # fails now if there is no OpenGL
    joints = {"dtype": "float32", "shape": (6,), "names": list(so101.FEATURE_NAMES)}
    image = {
        "dtype": "video",
        "shape": (image_size, image_size, 3),
        "names": ["height", "width", "channels"],
    }
    features = {"observation.state": joints, "action": joints}
    features |= {f"observation.images.{name}": image for name in BUNDLED_TASK.cameras}
    partial = folder.absolute().with_name(f".{folder.absolute().name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        dataset = LeRobotDataset.create(
            REPO_ID, scene.TICKS_PER_SECOND, features, partial, robot_type="so101_follower"
        )
        takes = (_take(env, expert, seed) for seed in itertools.count(first_seed))
        for number, frames in enumerate(itertools.islice(filter(None, takes), episodes), start=1):
            for frame in frames:
                dataset.add_frame(frame)
            dataset.save_episode(parallel_encoding=False)
            say(f"{number}/{episodes} episodes")
        dataset.finalize()
        partial.replace(folder)
    except OSError as error:
        raise InputError(f"out: cannot write {folder} ({error.strerror}).") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _take(env: PickPlaceEnv, expert: Expert, seed: int) -> list[dict[str, Any]]:
    """An episode's frames, or none if the expert failed."""
    (observation, _), frames = env.reset(seed=seed), []
    for _ in range(BUNDLED_TASK.plan["episode_seconds"]):
        for action in expert.chunk(observation):
            frame = {
                f"observation.images.{name}": observation["pixels"][name]
                for name in BUNDLED_TASK.cameras
            }
            frame |= {"observation.state": observation["agent_pos"], "action": action}
            frames.append(frame | {"task": env.task_description})
            observation, _, terminated, _, info = env.step(action)
            if terminated:
                return frames if info["is_success"] else []
    return []
