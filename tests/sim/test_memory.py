import pytest

from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim import memory
from grpo_probe.sim.gpus import gpu_variables
from grpo_probe.sim.memory import Footprint, PoolSize, pool_size
from tests.helpers import TOYS, roll_out, toy

GB = 10**9


def counted(folder, megabytes=0, **settings):
    folder.mkdir()
    env_kwargs = {"folder": str(folder), "megabytes": megabytes}
    return toy(env=f"{TOYS}/suite_envs.py:Counted", env_kwargs=env_kwargs, **settings)


def most_alive(folder):
    return max(map(int, folder.with_suffix(".log").read_text().split()))


@pytest.mark.parametrize(("workers", "max_envs"), [(1, 1), (2, 3), (4, 2)])
def test_max_envs_caps_the_envs_alive_over_many_tasks(workers, max_envs, tmp_path):
    settings = {"suite": "level=0-11", "seeds": "0", "workers": workers, "max_envs": max_envs}
    assert len(roll_out(**counted(tmp_path / "envs", **settings))) == 48
    assert most_alive(tmp_path / "envs") <= max_envs
    assert max_envs == 1 or most_alive(tmp_path / "envs") > 1


def test_without_a_cap_the_envs_alive_do_not_grow_with_the_tasks(tmp_path):
    roll_out(**counted(tmp_path / "envs", suite="level=0-39", seeds="0"))
    assert most_alive(tmp_path / "envs") == 8  # two in each lane


def test_the_default_follows_from_an_envs_measured_size(tmp_path):
    plan, execution = load_settings(None, counted(tmp_path / "envs", megabytes=200))
    remarks, share = [], 1.0 * GB / memory.free_bytes()
    with open_stack(plan, execution, remarks.append, share_of_machine=share) as stack:
        assert stack.pool.size in (PoolSize(1, 3), PoolSize(1, 4))
    assert "An env takes 0.21 GB" in remarks[0]


def test_libero_on_sixteen_cores_and_sixteen_gigabytes_gets_fewer_workers():
    libero, most = Footprint(int(1.5 * GB), int(0.8 * GB)), PoolSize(16, 64)
    assert pool_size(libero, 14 * GB, most) == PoolSize(4, 4)
    assert pool_size(libero, 14 * GB, PoolSize(2, 64)) == PoolSize(2, 8)
    assert pool_size(libero, 500 * GB, most) == most
    assert pool_size(libero, 0, most) == PoolSize(1, 1)


@pytest.mark.parametrize(
    ("device", "visible", "gpu"),
    [
        (None, None, None),
        ("cuda:2", None, "2"),
        (None, "3", "3"),  # as in a Ray actor
        ("cuda:1", "4, 6", "6"),
        ("cpu", "5,0", "5"),
        (None, "GPU-8932f937", None),
    ],
)
def test_a_runner_renders_on_the_gpu_of_its_policy(device, visible, gpu):
    environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    expected = {"CUDA_VISIBLE_DEVICES": gpu, "MUJOCO_EGL_DEVICE_ID": gpu} if gpu else {}
    assert gpu_variables(device, environment) == expected
    assert gpu_variables(device, environment | {"MUJOCO_EGL_DEVICE_ID": "1"}) == {}


def test_robosuite_is_given_a_device_when_no_gpu_is_visible():
    assert gpu_variables(None, {"CUDA_VISIBLE_DEVICES": ""})["MUJOCO_EGL_DEVICE_ID"] == "0"
