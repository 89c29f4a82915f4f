import numpy as np
import pytest
import torch

import grpo_probe
from tests.helpers import TOYS, roll_out, toy, verify
from tests.toys.envs import Reach
from tests.toys.learnable import ReadsTokens


def test_the_reward_is_the_debiased_mean_probability(tmp_path):
    (tmp_path / "demo.csv").write_text("tick;x;y\n1;0;-0,5\n0;1;1\n")
    stack = toy(f"{TOYS}/learnable.py:ReadsTokens", "ShowsItsPosition")
    rows = roll_out(**stack, reward="rlpr", reference=tmp_path / "demo.csv")

    def mean_probability(position):
        head = ReadsTokens()
        context = head.encode(np.array([position], np.float32))
        shares = [head.next_logits(context, torch.zeros(1, n)).softmax(-1)[0] for n in range(2)]
        return float(shares[0][2] + shares[1][1]) / 2

    for (_, seed, _), row in rows.items():
        edge = mean_probability([row["x"], row["y"]]) - mean_probability(
            Reach().reset(seed=seed)[0]
        )
        assert row["reward"] == row["rlpr"] == pytest.approx(max(edge, 0), abs=1e-6)
    assert len({row["reward"] for row in rows.values()}) > 20


@pytest.mark.slow
def test_the_bundled_head_trains_on_it_and_a_flow_head_is_refused(tmp_path):
    (tmp_path / "demo.csv").write_text("a,b,c,d,e,f\n" + "-20,0,10,75,50,45\n" * 30)
    settings = {"reward": "rlpr", "reference": tmp_path / "demo.csv", "episode_seconds": 2}
    small = {"steps": 1, "groups": 2, "held_out_seeds": 10, "skip_anchor": True, "workers": 1}
    result = grpo_probe.train(**settings, **small, cell="ar-t1.0", out=tmp_path / "t")
    assert result.curve[0]["critic/score/mean"] > 0 and "return" in result.held_out["ar-t1.0"]
    with pytest.raises(grpo_probe.InputError, match="needs a token head"):
        roll_out(**settings, workers=1)


@pytest.mark.slow
def test_only_the_plans_own_seeds_need_a_demonstration(tmp_path):
    """The learnability reads run pilot episodes from other seeds."""
    (tmp_path / "demo.csv").write_text("seed,x,y\n" + "".join(f"{n},1,-0.5\n" for n in range(3)))
    settings = toy(f"{TOYS}/learnable.py:ReadsTokens", "ShowsItsPosition", seeds="0-2")
    settings |= {"reward": "rlpr", "reference": tmp_path / "demo.csv", "learnability": "all"}
    reads = grpo_probe.run(**settings, out=tmp_path / "run")
    assert reads.learnability["ar-t1.0"]["actions"].episodes > 0
    assert verify(**settings).passed
    with pytest.raises(grpo_probe.InputError, match="no demonstration for seed 3;"):
        grpo_probe.run(**settings | {"seeds": "0-3"}, out=tmp_path / "run")
