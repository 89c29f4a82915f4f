import time

import numpy as np
import pytest

import grpo_probe
from grpo_probe import InputError, ProbeError, StoppedError
from grpo_probe.arrays import stack
from grpo_probe.cli.main import main
from grpo_probe.policies.loading import load_policy
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.sim.view import with_instruction
from tests.helpers import codes, flags, stored_rows, toy, verify

pytest.importorskip("openpi_server", reason="make test installs it")
from openpi_client import image_tools
from openpi_server import WebsocketPolicyServer

from tests.policies.serving import free_port, serving

KEY = "s3cret-k3y"


class Served:
    """Like openpi's policies, it has one generator for all clients. `mishap` comes at a call."""

    def __init__(self, mishap=None, at_call=0):
        self.rng, self.seen, self.mishap, self.at_call = (
            np.random.default_rng(0),
            [],
            mishap,
            at_call,
        )

    def infer(self, observation):
        self.seen.append(observation)
        if len(self.seen) == self.at_call:
            self.mishap(self)
        return {"actions": self.rng.normal(0, 0.4, (4, 2)).astype(np.float32)}


def test_a_server_gets_the_oracles_the_advice_and_the_report(tmp_path):
    with serving(served := Served()) as address:
        settings = toy(address, "Aim", seeds="0-19", draws=8, batch_width=16)
        reads = grpo_probe.run(**settings, goal="return", out=tmp_path)
        assert len(served.seen) < 2 * 160 + 200  # two samples an episode, and the quick oracles
        oracles = {each.name: each.status for each in verify(**settings).oracles}
    # The server's noise follows the order of the calls, and so does the size of the forecast.
    assert "signal" in codes(reads.advice) and reads.forecast["sampled"]["actions"].gain > 0
    assert reads.cells["sampled"].owns_noise
    assert "These guarantees do not hold" in (tmp_path / "report.html").read_text()
    assert "failed" not in oracles.values() and oracles["policy-repeats"] == "skipped"
    assert oracles["fresh-process"] == oracles["worker-count"] == oracles["env-reuse"] == "passed"


def out_of_memory(_):
    raise RuntimeError("RESOURCE_EXHAUSTED")


@pytest.mark.parametrize(
    ("mishap", "error", "message"),
    [
        (out_of_memory, ProbeError, "(?s)the server at ws.* raised:.*RESOURCE_EXHAUSTED"),
        (lambda _: time.sleep(4), StoppedError, "did not answer within 3 s"),
        (lambda served: served.stop(), StoppedError, "connection to ws.* was lost"),
    ],
)
@pytest.mark.slow
def test_a_servers_fault_is_named_and_loses_no_row(mishap, error, message, tmp_path):
    port = free_port()
    settings = toy(f"ws://127.0.0.1:{port}", out=tmp_path, learnability="off", skip_oracles=True)
    with serving(Served(mishap, at_call=60), port), pytest.raises(error, match=message):
        grpo_probe.run(**settings, timeout_seconds=3)
    before = stored_rows(tmp_path)
    with serving(Served(), port):
        assert not grpo_probe.run(**settings).not_run
    assert 0 < len(before) < 20 and before.items() < stored_rows(tmp_path).items()


def test_a_reply_over_the_size_limit_is_not_called_a_lost_connection(monkeypatch):
    monkeypatch.setattr("grpo_probe.policies.server.connection._MOST_REPLY_BYTES", 40)
    with serving(Served()) as address, pytest.raises(ProbeError, match="over the limit") as raised:
        verify(**toy(address))
    assert raised.value.exit_status == 1


def first_request(observation, shapes, **settings):
    with serving(served := Served()) as address:
        policy = load_policy(address, LoadSettings(**settings)).policy
        policy.fit_env(shapes, 2, None)
        assert policy.act(with_instruction(stack([observation]), "lift it"), [None]).shape == (
            1,
            4,
            2,
        )
    return served.seen[0]


def test_libero_is_sent_as_openpis_own_client_sends_it():
    images = np.random.default_rng(0).integers(256, size=(2, 256, 200, 3), dtype=np.uint8)
    names = "observation.images.image", "observation.images.image2"
    seen = dict(zip(names, images, strict=True)) | {"observation.state": np.arange(8.0)}
    request = first_request(seen, {name: each.shape for name, each in seen.items()})
    resized = image_tools.resize_with_pad(images, 224, 224)
    assert np.array_equal(request.pop("observation/image"), resized[0])
    assert np.array_equal(request.pop("observation/wrist_image"), resized[1])
    assert request.pop("observation/state").tolist() == list(range(8))
    assert request == {"prompt": "lift it"}
    plan, _ = load_settings(None, {"policy": "ws://127.0.0.1:1", "env": "lerobot:libero"})
    assert (plan.ticks_per_replan, plan.env_kwargs["observation_width"]) == (5, 256)


def test_other_envs_are_mapped_by_server_inputs():
    seen = {"agent_pos": np.ones(6), "pixels": {"top": np.ones((8, 8, 3), np.uint8)}}
    shapes = {"agent_pos": (6,), "pixels.top": (8, 8, 3)}
    inputs = {"cam": "pixels.top@16", "q": "agent_pos"}
    request = first_request(seen, shapes, server_inputs=inputs, task="wave")
    assert {n: np.shape(x) for n, x in request.items()} == {
        "prompt": (),
        "cam": (16, 16, 3),
        "q": (6,),
    }
    assert request["prompt"] == "wave"
    assert first_request(seen, shapes)["pixels"]["top"].shape == (8, 8, 3)
    with pytest.raises(InputError, match=r"no 'pixels\.tpo'; did you mean 'pixels\.top'"):
        first_request(seen, shapes, server_inputs={"cam": "pixels.tpo"})


class NotesHeaders(WebsocketPolicyServer):
    async def _handler(self, websocket):
        self._policy.authorization = websocket.request.headers["Authorization"]
        await super()._handler(websocket)


def test_the_api_key_is_sent_and_never_stored_or_printed(tmp_path, monkeypatch, capfd):
    def echo(served):
        raise PermissionError(served.authorization)

    monkeypatch.setenv("OPENPI_API_KEY", KEY)
    with serving(served := Served(echo, at_call=150), server_class=NotesHeaders) as address:
        command = ["run", *flags(toy(address, out=tmp_path))]
        assert (main(command), main(command)) == (1, 0)
    assert main(["run", "--policy", f"ws://me:{KEY}@127.0.0.1:1"]) == 2
    printed = "".join(capfd.readouterr())
    assert served.authorization == f"Api-Key {KEY}"
    assert "PermissionError: Api-Key [the API key]" in printed and KEY not in printed
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_server_that_is_not_there_is_bad_input():
    with pytest.raises(InputError, match=r"cannot connect to ws://127.*has finished loading"):
        load_policy(f"ws://127.0.0.1:{free_port()}")
