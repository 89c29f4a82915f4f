"""The registered plan beside its estimate, and beside ten times its seeds."""

import json
import subprocess

from benchmarks.measure import GRPO_PROBE
from benchmarks.registered_plan import run_plan


def main() -> None:
    output = subprocess.run([*GRPO_PROBE, "run", "--estimate", "--json"], capture_output=True)
    print(f"estimate: {json.loads(output.stdout)['total_seconds']:.1f} s", flush=True)
    for times in 1, 10:
        usage = run_plan(2, "--seeds", f"0-{15 * times - 1}")
        print(
            f"{times} times: {usage}, {usage.wall_s / 0.660 / times:.0f} ms an episode", flush=True
        )


if __name__ == "__main__":
    main()
