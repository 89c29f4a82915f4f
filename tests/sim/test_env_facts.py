import pytest

from grpo_probe.probe.trainers.env_setup import with_env_setup, without_suite
from grpo_probe.probe.trainers.trainer import LiberoSetup, Sampled
from grpo_probe.sim.env_facts import EnvFacts, env_facts


@pytest.mark.parametrize(
    ("env", "env_kwargs", "task_ids"),
    [
        ("libero", {"task": "libero_90"}, list(range(90))),
        ("libero", {"task_id": 4}, [4]),
        ("lerobot:libero", {"task_ids": [3, 5]}, [3, 5]),
        ("lerobot:libero", {"is_libero_plus": True}, []),
        ("lerobot:libero_plus", {}, []),
    ],
)
def test_the_arguments_say_which_tasks_an_env_stands_for(env, env_kwargs, task_ids):
    assert env_facts(env, env_kwargs).task_ids == task_ids


def test_a_trainer_is_told_only_of_an_env_that_it_builds():
    sampled = Sampled(None, 8, 5, False, (), episode_ticks=240)
    kwargs = {"task": "libero_goal", "task_ids": [3], "settling_ticks": 15}
    setup = with_env_setup(sampled, "lerobot:libero", kwargs, {}).libero
    assert setup == LiberoSetup("libero_goal", 240, settling_ticks=15, task_ids=[3])
    assert with_env_setup(sampled, "Pendulum-v1", kwargs, {}) == sampled
    assert env_facts("Pendulum-v1", kwargs) == EnvFacts()
    assert list(map(without_suite, ["libero_10/3", "easy/3"])) == ["3", "easy/3"]
