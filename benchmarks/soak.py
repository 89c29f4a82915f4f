"""Kill a run's workers and its parent 100 times at random, and compare it with an unbroken run."""

import contextlib
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.measure import GRPO_PROBE

KILLS = 100
ROOT = Path(__file__).parent.parent
STACK = "--policy examples/token_head.py:make_policy --env examples/slide_env.py:make_env"


def start(folder: Path, seeds: int) -> psutil.Popen:
    flags = f"{STACK} --seeds 0-{seeds - 1} --effect 0.1 --workers 2 --skip-oracles".split()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return psutil.Popen([*GRPO_PROBE, "run", *flags, "--out", str(folder)], cwd=ROOT, **quiet)


def lines(folder: Path) -> list[str]:
    return sorted((folder / "rows.jsonl").read_text().splitlines())


def await_a_new_row(folder: Path, run: psutil.Popen) -> None:
    def size() -> int:
        return sum(path.stat().st_size for path in folder.glob("rows.jsonl"))

    before = size()
    while size() <= before:
        if run.poll() is not None:
            raise SystemExit(f"The run ended, with status {run.returncode}, before the last kill.")
        time.sleep(0.005)


def main(seeds: int = 1200) -> None:
    rng, kills = random.Random(0), Counter[str]()
    with tempfile.TemporaryDirectory() as name:
        broken, unbroken = Path(name, "broken"), Path(name, "unbroken")
        run = start(broken, seeds)
        while kills.total() < KILLS:
            await_a_new_row(broken, run)
            time.sleep(rng.uniform(0, 0.05))
            if rng.random() < 0.85:
                with contextlib.suppress(psutil.Error):
                    rng.choice([w for w in run.children() if w.status() != "zombie"]).kill()
                    kills["worker, SIGKILL"] += 1
                continue
            sent = rng.choice([signal.SIGKILL, signal.SIGTERM])
            run.send_signal(sent)
            run.wait()
            kills[f"parent, {sent.name}"] += 1
            run = start(broken, seeds)
        if (
            run.wait() != 0
            or start(unbroken, seeds).wait() != 0
            or lines(broken) != lines(unbroken)
        ):
            raise SystemExit("The broken run did not end with the unbroken run's rows.")
        print(f"After {dict(kills)}, all {len(lines(broken))} rows equal the unbroken run's.")


if __name__ == "__main__":
    main()
