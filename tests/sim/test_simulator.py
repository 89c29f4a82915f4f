import numpy as np
import pytest

from grpo_probe.errors import InputError
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.sim.config import EnvConfig
from grpo_probe.sim.simulator import Simulator
from tests.helpers import TOYS


def toy_simulator(env="Reach", seconds=None, reward="return"):
    return Simulator(EnvConfig(f"{TOYS}/envs.py:{env}", {}, seconds, reward))


def finish(simulator, action=-1.0, **options):
    simulator.reset(0)
    return simulator.advance(np.full((50, 2), action), **options).outcome


def test_the_default_reward_is_the_return_and_info_becomes_measures():
    simulator = toy_simulator()
    start = np.linalg.norm(simulator.reset(0).observation)
    outcome = finish(simulator)
    assert outcome["reward"] == pytest.approx(start - outcome["distance"], abs=1e-6)
    assert 12 <= outcome["ticks"] < 20


def test_success_comes_only_from_an_explicit_signal():
    assert finish(toy_simulator())["success"] is True
    assert finish(toy_simulator(), action=1.0)["success"] is False
    assert finish(toy_simulator("NoSuccessSignal"))["success"] is None


def test_episode_seconds_cut_a_chunk_short():
    assert finish(toy_simulator(seconds=0.5))["ticks"] == 5


def test_the_reward_can_be_success_or_an_info_key():
    assert finish(toy_simulator(reward="success"))["reward"] == 1
    outcome = finish(toy_simulator(reward="distance"))
    assert outcome["reward"] == outcome["distance"]
    with pytest.raises(InputError, match="did you mean 'distance'"):
        finish(toy_simulator(reward="distanse"))


def test_the_digest_follows_the_last_bit_of_an_action():
    simulator = toy_simulator()
    first, again = finish(simulator, 0.5), finish(simulator, 0.5)
    nudged = finish(simulator, np.nextafter(np.float32(0.5), np.float32(1)))
    assert first == again
    assert nudged["digest"] != first["digest"] and nudged["start_digest"] == first["start_digest"]


def test_a_broken_episode_has_no_reward():
    foreign = finish(toy_simulator(), np.nan)
    bundled = Simulator(Plan().env_config)
    bundled.reset(0)
    for outcome in foreign, bundled.advance(np.full((30, 6), np.nan)).outcome:
        assert (outcome["reward"], outcome["failure"]) == (None, "non-finite action")


def test_holding_still_keeps_the_arm_where_it_is():
    assert finish(toy_simulator("RecordsActions"), hold_still=True)["last_action"] == 0
    simulator = Simulator(Plan().env_config)
    before = simulator.reset(0).observation["agent_pos"]
    after = simulator.advance(np.zeros((30, 6)), hold_still=True).observation["agent_pos"]
    assert after == pytest.approx(before, abs=0.3)
