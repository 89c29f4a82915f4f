"""The other side of the fresh-process oracle: load everything anew, and run some episodes."""

import os
import pickle
import sys

from grpo_probe.oracles.reference import run_alone
from grpo_probe.policies.devices import torch_settings
from grpo_probe.probe.rollout.stack import load_policies, open_pool
from grpo_probe.processes import die_with_parent
from grpo_probe.sim.remote_simulator import RemoteSimulator


def main() -> None:
    die_with_parent()
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever the user's code prints must stay out of the answer
        sys.path[:], plan, settings, jobs = pickle.load(sys.stdin.buffer)
        one_worker = settings.model_copy(update={"workers": 1})
        with open_pool(plan, one_worker) as pool, torch_settings(plan.threads):
            loaded, simulator = load_policies(plan, pool), RemoteSimulator(pool)
            # In reverse order, to show any state that one episode leaves behind for the next.
            episodes = [
                run_alone(plan, loaded[job.cell.policy].policy, simulator, job)
                for job in jobs[::-1]
            ]
        pickle.dump(([each.digest for each in loaded.values()], episodes[::-1]), answer)


if __name__ == "__main__":
    main()
