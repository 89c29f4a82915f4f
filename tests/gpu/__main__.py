"""`make test-gpu`: verify, probe, train and resume each family of policy on CUDA."""

import importlib.util
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

import grpo_probe
from tests.gpu import cases


def check(name, folder):
    settings = cases.settings_of(name, folder)
    cases.verify(settings)
    whole = cases.probe(settings, folder / "whole", skip_oracles=True)
    grpo_probe.run(**settings | {"seeds": "0"}, skip_oracles=True, out=folder / "resumed")
    assert cases.probe(settings, folder / "resumed") == whole, "a resumed run has other rows"
    if name != "plain":
        weights = cases.train(settings, folder / "unbroken", steps=2)
        cases.train(settings, folder / "broken", steps=1)
        assert cases.train(settings, folder / "broken", steps=2) == weights, (
            "a resumed pilot has other weights"
        )


def main():
    if not torch.cuda.is_available():
        cause = "sees no GPU" if torch.version.cuda else "was built without CUDA"
        sys.exit(f"error: these tests need a GPU, and torch {torch.__version__} {cause}.")
    print(f"{torch.cuda.get_device_name()}, with torch {torch.__version__}")
    failures = 0
    for name in cases.CASES:
        if lacking := [m for m in cases.NEEDS.get(name, ()) if not importlib.util.find_spec(m)]:
            print(f"{name:20} skipped, since it needs {', '.join(lacking)}")
            continue
        torch.cuda.reset_peak_memory_stats()
        started, outcome = time.monotonic(), "passed"
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(name, Path(folder))
            except Exception:
                traceback.print_exc()
                outcome, failures = "FAILED", failures + 1
        peak_gb = torch.cuda.max_memory_reserved() / 1e9
        seconds = time.monotonic() - started
        print(f"{name:20} {outcome} in {seconds:3.0f} s, at a peak of {peak_gb:.2f} GB", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
