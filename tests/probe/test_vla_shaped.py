"""Whole runs and trainings on heads with a VLA's traits, and what their reads cost."""

import pytest
import torch
from safetensors.torch import load_file

import grpo_probe
from tests.helpers import TOYS, stored_rows, stored_vectors, toy
from tests.toys import vla_shaped


def plan(head, env="Aim", **settings):
    small = {"seeds": "0-29", "draws": 8, "batch_width": 32, "flow_steps": 3, "skip_oracles": True}
    small |= {"temperatures": 1.0, "std_scales": 1.0, "hedge_noise_level": 0.0, "goal": "return"}
    return toy(f"{TOYS}/vla_shaped.py:{head}", env) | small | settings


@pytest.fixture(scope="module")
def unpadded(tmp_path_factory):
    settings = plan("UnpaddedFlow", cells="flow-sde0.5", out=tmp_path_factory.mktemp("run"))
    return grpo_probe.run(**settings).learnability["flow-sde0.5"]


@pytest.mark.parametrize("head", ["PaddedFlow", "LongFlow"])
@pytest.mark.slow
def test_values_that_never_act_cost_a_flow_head_no_evidence(head, unpadded, tmp_path):
    reads = grpo_probe.run(**plan(head, cells="flow-sde0.5", out=tmp_path)).learnability
    for method in "grpo", "fpo":
        assert reads["flow-sde0.5"][method].z == pytest.approx(unpadded[method].z, rel=0.4)
        assert unpadded[method].z > 8


@pytest.mark.parametrize("head", ["PaddedGaussian", "PaddedTokens", "BehindAFrozenBackbone"])
def test_other_such_heads_are_found_learnable_and_get_no_more_seeds(head, tmp_path):
    reads = grpo_probe.run(**plan(head, out=tmp_path, until_sure=True, effect=0.02))
    ((cell, of_cell),) = reads.learnability.items()
    assert [(each.cell, each.method) for each in reads.advice.order] == [(cell, "grpo")]
    assert of_cell["grpo"].z > 8 and len(stored_rows(tmp_path)) == 30 * 9


@pytest.mark.parametrize("head", ["PaddedFlow", "PaddedGaussian", "PaddedTokens"])
def test_the_oracles_recompute_a_log_prob_over_the_values_that_act(head, tmp_path):
    settings = plan(head, "Reach", seeds="0-1", draws=2, ticks_per_replan=1, batch_width=4)
    reads = grpo_probe.run(**settings | {"skip_oracles": False}, out=tmp_path)
    assert {each.name: each.status for each in reads.oracles}["log-probs"] == "passed"


@pytest.mark.parametrize(
    ("head", "cell", "method", "acting"),
    [
        ("PaddedFlow", "flow-sde0.5", "grpo", 2),
        ("LongFlow", "flow-sde0.5", "grpo", 2),
        ("LongFlow", "flow-sde0.5", "fpo", 2),
        ("PaddedGaussian", "gaussian-std1.0", "grpo", 2),
        ("PaddedTokens", "ar-t1.0", "grpo", 2 * 5),
    ],
)
def test_training_moves_only_the_weights_of_values_that_act(head, cell, method, acting, tmp_path):
    brief = {"steps": 1, "groups": 4, "held_out_seeds": 10, "learning_rate": 0.01}
    result = grpo_probe.train(**plan(head), cell=cell, method=method, **brief, out=tmp_path)
    (weights,) = load_file(tmp_path / "head.safetensors").values()
    assert weights.flatten().nonzero()[:, 0].tolist() == list(range(acting))
    assert result.curve[0]["rollout_corr/kl"] < 1e-9


@pytest.mark.slow
def test_luck_that_ends_an_episode_in_the_middle_of_a_chunk_is_no_signal(tmp_path):
    settings = plan("", f"{TOYS}/luck_envs.py:LuckWaitsForAPush", cells="flow-sde0.5", seeds="0-99")
    settings |= {"policy": f"{TOYS}/learnable.py:SmoothFlow", "learnability": "all"}
    reads = grpo_probe.run(**settings, out=tmp_path).learnability["flow-sde0.5"]
    assert len(reads) == 3 and all(read.p > 0.01 for read in reads.values())


def rows_seen(head, folder, **settings):
    """The batch sizes of a head's passes, without and with a gradient."""
    base = plan("", "Reach", cells="flow-sde0.5", seeds="0-3", flow_steps=10, out=folder)
    grpo_probe.run(**base | {"policy": head, "batch_width": 8} | settings)
    return {
        (what, with_gradient): [n for *kind, n in head.seen if kind == [what, with_gradient]]
        for what in ("encode", "forward")
        for with_gradient in (False, True)
    }


@pytest.mark.slow
def test_a_large_head_is_read_on_a_sample_in_small_batches_and_encoded_once(tmp_path, monkeypatch):
    # The trial of its memory would add a few passes.
    monkeypatch.setattr("grpo_probe.probe.rollout.recipes.head_memory", lambda *_: None)
    every = rows_seen(vla_shaped.Counted(), tmp_path / "all", learnability="all")
    auto = rows_seen(vla_shaped.Counted(), tmp_path / "auto")
    split = rows_seen(vla_shaped.CountedAndSplit(), tmp_path / "split")
    calls = sum(r["replans"] for r in stored_rows(tmp_path / "all").values() if "sde" in r["cell"])
    assert sum(every["encode", True]) == calls and sum(every["forward", True]) == 18 * calls
    read = sum(auto["encode", True])
    assert read < 0.65 * calls and sum(auto["forward", True]) == 9 * read
    assert max(every["forward", True] + auto["forward", True]) == 2
    # Without an encode to pay for, GRPO's read takes every call.
    assert not split["encode", True] and sum(split["forward", True]) == 5 * calls + 4 * read
    assert fpo_vectors(tmp_path / "split") == fpo_vectors(tmp_path / "auto")


def fpo_vectors(folder):
    return {key: each for key, each in stored_vectors(folder).items() if key[1] == "fpo"}


@pytest.mark.slow
def test_a_token_head_decodes_again_only_if_its_actions_are_read(tmp_path):
    class Decodes(vla_shaped.PaddedTokens):
        rows = 0

        def next_logits(self, context, tokens):
            self.rows += len(tokens) * (tokens.shape[1] == 0 and not torch.is_grad_enabled())
            return super().next_logits(context, tokens)

    decoded = {}
    for mode in "off", "auto", "all":
        settings = plan("", "Reach", seeds="0-1", ticks_per_replan=1, batch_width=1, draws=4)
        grpo_probe.run(
            **settings | {"policy": (head := Decodes())}, learnability=mode, out=tmp_path / mode
        )
        decoded[mode] = head.rows
    calls = sum(r["replans"] for r in stored_rows(tmp_path / "all").values() if "t1" in r["cell"])
    assert decoded["auto"] == decoded["off"]
    assert decoded["all"] - decoded["off"] > calls
