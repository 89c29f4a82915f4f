import copy
import threading
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import grpo_probe
from tests.helpers import TOYS, stored_rows, toy
from tests.toys.envs import Aim
from tests.toys.trainable import Wrapper
from tests.training.helpers import gaussian


def paid(times):
    return lambda ending: times * ending["return"]


def objects():
    class Local(Aim):
        """Nothing could import it."""

    return {"policy": Wrapper(), "env": Local, "reward": paid(1)}


def state_of(policy):
    parameters = [*policy.net.parameters(), policy.log_std]
    marks = [
        (p.data_ptr(), p.requires_grad, p.grad is not None and p.grad.tolist()) for p in parameters
    ]
    return (
        marks,
        {k: v.tolist() for k, v in policy.net.state_dict().items()},
        policy.log_std.tolist(),
    )


@pytest.mark.slow
def test_the_printed_python_calls_resume_a_run_and_train_from_it(cli, capfd, tmp_path):
    live, small = objects(), {"seeds": "0-19", "std_scales": 1.0}
    live["policy"].net[2].weight.grad = torch.ones(2, 4)
    before = state_of(live["policy"])
    reads = grpo_probe.run(**toy(**small) | live, out="live")
    resume = capfd.readouterr().err.partition("from Python: ")[2].splitlines()[0]
    grpo_probe.run(**toy(f"{TOYS}/trainable.py:Wrapper", "Aim", **small), out="named")
    assert stored_rows(tmp_path / "live") == stored_rows(tmp_path / "named")
    assert eval(resume, {"grpo_probe": grpo_probe} | objects()) == reads
    assert grpo_probe.run(**toy(**small) | objects(), out="live") == reads

    call = cli("read", "live").out.partition("Next: ")[2].splitlines()[0].strip()
    brief = {"steps": 2, "held_out_seeds": 10, "eval_every": 0}
    briefly = SimpleNamespace(train=lambda *run, **given: grpo_probe.train(*run, **given | brief))
    result = eval(call, {"grpo_probe": briefly} | live)
    assert (
        result.held_out == grpo_probe.train("named", **brief, reward="return", workers=1).held_out
    )
    other = grpo_probe.train("live", **live | {"reward": paid(1000)}, **brief, workers=1)
    assert (result.effect, other.effect) == (reads.thresholds.effect, None)
    assert state_of(live["policy"]) == before
    exec("\n".join(result.lines_to_load()), {"load_file": load_file} | live)
    assert state_of(live["policy"])[1] != before[1]
    assert cli("train", "live").status == 2


@pytest.mark.slow
def test_an_interrupted_training_leaves_the_policy_as_it_was_and_resumes(tmp_path, monkeypatch):
    live = objects()
    settings, before = gaussian(**live, steps=3, skip_oracles=True), state_of(live["policy"])

    def interrupt(text):
        if text.startswith("step 2"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr("grpo_probe.probe.progress.Progress.log", lambda _, text: interrupt(text))
        grpo_probe.train(**settings, out=tmp_path / "t")
    assert state_of(live["policy"]) == before
    resumed = grpo_probe.train(**settings | objects(), out=tmp_path / "t")
    whole = grpo_probe.train(**settings, out=tmp_path / "whole")
    assert (resumed.curve, resumed.held_out) == (whole.curve, whole.held_out)

    other_weights, other_actions = copy.deepcopy(live["policy"]), Wrapper()
    other_weights.net[0].bias.data += 1
    other_actions.to_actions = lambda context, x: x.clamp(-0.1, 0.1)
    changes = [
        ({"reward": paid(2)}, "reward code is"),
        ({"policy": other_weights}, "weights is"),
        ({"policy": other_actions}, "no longer gives its rows"),
    ]
    for change, cause in changes:
        with pytest.raises(grpo_probe.InputError, match=cause):
            grpo_probe.train(**settings | change, out=tmp_path / "t")


def test_what_cannot_reach_a_worker_is_bad_input(tmp_path):
    lock = threading.Lock()
    for env, cause in (Aim(), "a function that makes a new env"), (lambda: lock, "cannot be sent"):
        with pytest.raises(grpo_probe.InputError, match=f"env: .*{cause}"):
            grpo_probe.run(**toy(out=tmp_path) | {"env": env})
