import contextlib
import inspect
import ipaddress
import os
import shutil
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest

import grpo_probe
from grpo_probe.api import run_with_progress
from grpo_probe.errors import InputError, StoppedError
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.cluster import shipping
from grpo_probe.probe.rollout.cluster.connection import private_ray, ray_connection
from tests.helpers import ROOT, TOYS, flags, roll_out, stored_rows, stored_vectors, toy
from tests.training.helpers import gaussian

pytestmark = pytest.mark.xdist_group("ray")
SLOW = toy("Tokens", f"{TOYS}/unlucky_envs.py:Unlucky", env_kwargs={"pause_s": 0.02}, seeds="0-15")
# On a busy machine, Ray would give up on processes that are only slow.
PATIENT = {
    "RAY_gcs_server_port_wait_time_s": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_raylet_start_wait_time_s": "300",
}


class Watcher(Progress):
    def __init__(self, on_episode):
        self.on_episode, self.episodes, self.notes = on_episode, 0, []

    def log(self, text):
        self.notes.append(text)

    def episode_ended(self, cell):
        self.episodes += 1
        self.on_episode(self.episodes)


@pytest.fixture(scope="module", autouse=True)
def needs_ray():
    """No Ray starts here unless the private names that keep it off the network are still in use."""
    pytest.importorskip("ray")
    from ray._private import node, ray_constants, services

    assert "ray._private.services.start_api_server(" in inspect.getsource(node.Node)
    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    with mock.patch.dict(os.environ, PATIENT, PYTHONPATH=str(ROOT)):
        yield


def patiently(start):
    """Ray gives a new node 30 s, which no setting lengthens. So on a busy machine, try again."""
    for _ in range(4):
        try:
            return start()
        except Exception as error:
            if "timed out" not in str(error).lower():
                raise
    return start()


@pytest.fixture(scope="class")
def nodes():
    from ray.cluster_utils import Cluster

    with private_ray():
        nodes = Cluster(shutdown_at_exit=False)
        yield nodes
        nodes.shutdown()


@pytest.fixture
def cluster(nodes):
    """Two real nodes on loopback, each with a CPU and its own value of NODE."""
    for name in ["head", "other"][len(nodes.list_all_nodes()) :]:
        with mock.patch.dict(os.environ, NODE=name):
            patiently(lambda: nodes.add_node(num_cpus=1, include_dashboard=False))
    return nodes


def running(processes):
    """Those that have not ended after ample time. A kill takes a moment to act."""
    deadline = time.monotonic() + 60
    while True:
        alive = [each for each in psutil.process_iter(["status"]) if each in processes]
        alive = [each for each in alive if each.info["status"] != psutil.STATUS_ZOMBIE]
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.05)


def press_ctrl_c():
    raise KeyboardInterrupt


def time_out():
    raise Exception("The current node timed out during startup.")


@pytest.mark.parametrize(
    ("after", "mishap", "raised"),
    [
        ("start_gcs_server", press_ctrl_c, KeyboardInterrupt),
        ("get_node", time_out, StoppedError),  # by then the raylet has children of its own
    ],
)
@pytest.mark.slow
def test_a_start_that_fails_ends_its_own_processes_and_no_other(monkeypatch, after, mishap, raised):
    from ray._private import services

    step, made, bystanders = getattr(services, after), set(), []
    before = set(psutil.Process().children(recursive=True))

    def step_and_mishap(*arguments, **keywords):
        with contextlib.suppress(RuntimeError):  # a slow node is not there yet
            step(*arguments, **keywords)
        made.update(set(psutil.Process().children(recursive=True)) - before)
        bystanders.append(
            subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
        )
        mishap()

    monkeypatch.setattr(services, after, step_and_mishap)
    with pytest.raises(raised), ray_connection("local"):
        pass
    assert made and not running(made)
    with bystanders[0] as bystander:
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


@pytest.mark.slow
def test_a_local_ray_gives_a_suite_the_same_rows_and_listens_only_on_loopback(tmp_path):
    hosts, commands = set(), []

    def look(episodes):
        if episodes == 1:
            for process in psutil.Process(), *psutil.Process().children(recursive=True):
                is_alive = process.status() != "zombie"
                sockets = process.net_connections() if is_alive else []
                commands.extend(process.cmdline() if is_alive else [])
                hosts.update(each.laddr.ip for each in sockets if each.status == "LISTEN")

    suite = toy("Flow", f"{TOYS}/suite_envs.py:Stored", suite="level=0,1", seeds="0-2", max_envs=5)
    on_ray = suite | {"ray": "local", "out": tmp_path}
    reads, _ = patiently(lambda: run_with_progress(None, on_ray, Watcher(look)))
    assert stored_rows(tmp_path).items() <= roll_out(**suite).items() and not reads.not_run
    assert list(reads.tasks) == ["0", "1"]
    assert hosts and all(ipaddress.ip_address(h.removeprefix("::ffff:")).is_loopback for h in hosts)
    assert reads.oracles and any("raylet" in word for word in commands)
    assert not any(word.endswith("dashboard/dashboard.py") for word in commands)


@pytest.mark.slow
class TestOnTwoNodes:
    def test_vectors_and_stages_are_those_of_a_local_run(self, cluster, tmp_path):
        settings = toy(f"{TOYS}/learnable.py:LopsidedFlow", f"{TOYS}/luck_envs.py:LuckEndsEarly")
        settings |= {"cells": "flow-sde0.5", "until_sure": True, "max_seeds": 10}
        on_ray = grpo_probe.run(**settings, ray=cluster.address, out=tmp_path / "ray")
        assert on_ray == grpo_probe.run(**settings, out=tmp_path / "local")
        vectors = stored_vectors(tmp_path / "ray")
        assert len(vectors) == 10 * 4 * 2 and vectors == stored_vectors(tmp_path / "local")

    def test_a_recurrent_policy_has_the_rows_of_a_local_run(self, cluster, tmp_path):
        settings = toy(f"{TOYS}/recurrent.py:Gaussian", cells="gaussian-std1.0", max_ticks=6)
        grpo_probe.run(**settings, ray=cluster.address, skip_oracles=True, out=tmp_path)
        assert stored_rows(tmp_path) == roll_out(**settings)

    def test_a_training_has_the_result_of_a_local_one(self, cluster, tmp_path):
        settings = gaussian(
            "in_bfloat16", steps=3, eval_every=2, lag=1, batch_width=8, control=True
        )
        on_ray = grpo_probe.train(**settings, ray=cluster.address, out=tmp_path / "ray")
        assert on_ray == grpo_probe.train(**settings, out=tmp_path / "local")
        assert on_ray.held_out[on_ray.cell]["reward"].gain > 0

    def test_nodes_that_differ_are_refused(self, cluster, tmp_path):
        policy = f"{TOYS}/faulty_policies.py:WeightsByNode"
        settings = SLOW | {
            "policy": policy,
            "seeds": "0-999",
            "ray": cluster.address,
            "out": tmp_path,
        }
        with pytest.raises(InputError, match=r"two nodes differ \(weights"):
            run_with_progress(None, settings, Progress())

    def test_a_node_dies_and_the_rows_are_those_of_a_local_run(self, cluster, tmp_path):
        def kill(episodes):
            if episodes == 24:
                cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

        watcher = Watcher(kill)
        run_with_progress(None, SLOW | {"ray": cluster.address, "out": tmp_path}, watcher)
        assert "2 actors" in watcher.notes[0] and not cluster.worker_nodes
        assert stored_rows(tmp_path) == roll_out(**SLOW | {"env_kwargs": {}})


def test_an_address_that_does_not_answer_is_bad_input(cli):
    status, _, err = cli("run", *flags(toy(ray="no-port")))
    assert status == 2 and "HOST:PORT" in err


def test_factory_files_reach_a_machine_that_lacks_them(tmp_path):
    project = tmp_path / "project"
    (project / "shipped_parts").mkdir(parents=True)
    shutil.copy(TOYS / "envs.py", project / "shipped_parts/__init__.py")
    (project / "env.py").write_text("from shipped_parts import Reach")
    (project / "secret.txt").write_text("stays here")
    plan, _ = load_settings(None, toy(env=f"{project}/env.py:Reach"))
    shipment = shipping.pack(plan)
    shutil.rmtree(project)
    there = shipment.unpack(plan, tmp_path / "node")
    assert there.policy == plan.policy and not list(tmp_path.rglob("secret.txt"))
    assert roll_out(**toy(env=there.env)) == roll_out(**toy())
