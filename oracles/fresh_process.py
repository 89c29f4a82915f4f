"""Load everything anew in another process, and run some episodes there."""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from grpo_probe.oracles.failure import OracleFailedError
from grpo_probe.oracles.reference import replay_actions, run_alone
from grpo_probe.policies.devices import torch_settings
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.probe.rollout.stack import Stack, load_policies, open_pool
from grpo_probe.processes import die_with_parent
from grpo_probe.sim.remote_simulator import RemoteSimulator


class FreshProcess:
    """It starts at once, and works until its result is asked for or `exits` closes."""

    def __init__(self, stack: Stack, episodes: list[Episode], exits: ExitStack) -> None:
        request, self._answer, self._errors = (
            exits.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for _ in range(3)
        )
        # An episode that cannot be run again from its key is replayed from its actions.
        recorded = [Episode(each.job, each.policy_seed, chunks=each.chunks) for each in episodes]
        pickle.dump((sys.path, stack.frozen.plan, stack.settings, recorded), request)
        request.seek(0)
        command = [sys.executable, "-P", "-m", "grpo_probe.oracles.fresh_process"]
        self._child = exits.enter_context(
            subprocess.Popen(command, stdin=request, stdout=self._answer, stderr=self._errors)
        )
        exits.callback(self._child.kill)

    def result(self) -> tuple[list[str], list[Episode]]:
        """The digests of the weights that it loaded, and the episodes with their traces."""
        if self._child.wait() != 0:
            self._errors.seek(0)
            last_words = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise OracleFailedError(f"A fresh process could not run the plan: {last_words}")
        self._answer.seek(0)
        weights, episodes = pickle.load(self._answer)
        return weights, episodes


def main() -> None:
    die_with_parent()
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever the user's code prints must stay out of the answer
        sys.path[:], plan, settings, recorded = pickle.load(sys.stdin.buffer)
        with open_pool(plan, 1, settings) as pool, torch_settings(plan.threads):
            loaded, simulator = load_policies(plan, pool), RemoteSimulator(pool)
            # In reverse order, to show any state that one episode leaves behind for the next.
            episodes = [
                replay_actions(simulator, each)
                if each.job.cell.owns_noise
                else run_alone(plan, loaded[each.job.cell.policy].policy, simulator, each.job)
                for each in recorded[::-1]
            ]
        pickle.dump(([each.digest for each in loaded.values()], episodes[::-1]), answer)


if __name__ == "__main__":
    main()
