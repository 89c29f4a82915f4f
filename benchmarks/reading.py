"""`read` on a registered run, and on a million rows in each format."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import GRPO_PROBE, measure

ROWS = 1_000_000


def million_row_table() -> pl.DataFrame:
    index, rng = np.arange(ROWS), np.random.default_rng(0)
    reward = rng.normal(size=ROWS)
    table = {"cell": index % 5, "draw": index // 5 % 8, "seed": index // 40, "reward": reward}
    return pl.DataFrame(table | {"success": reward > 0}).sample(fraction=1, shuffle=True, seed=0)


def write_million_row_run(registered: Path, folder: Path) -> None:
    """The registered run's whole rows, repeated under new seeds and digests."""
    rows, frozen = pl.read_ndjson(registered / "rows.jsonl"), registered / "plan.json"
    copies, plan = ROWS // rows.height, json.loads(frozen.read_text())
    plan["plan"]["seeds"] = f"0-{15 * copies - 1}"
    folder.mkdir()
    (folder / "plan.json").write_text(json.dumps(plan))
    copy, digests = pl.col("copy"), pl.col("^.*digest$")
    rows.lazy().join(pl.LazyFrame({"copy": range(copies)}), how="cross").with_columns(
        digests.str.slice(5) + copy.cast(pl.String).str.zfill(5), seed=pl.col("seed") + 15 * copy
    ).drop("copy").sink_ndjson(folder / "rows.jsonl")


def report(label: str, path: Path, repeats: int = 1) -> None:
    usages = [measure(*GRPO_PROBE, "read", path, "--effect", 1) for _ in range(repeats)]
    wall_s = statistics.median(usage.wall_s for usage in usages)
    print(f"{label}: {wall_s:.2f} s, {max(usage.peak_gb for usage in usages):.2f} GB", flush=True)


def main(registered: Path) -> None:
    report("the registered run", registered, repeats=5)
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), million_row_table()
        table.write_csv(folder / "t.csv")
        table.write_ndjson(folder / "t.jsonl")
        table.write_parquet(folder / "t.parquet")
        write_million_row_run(registered, folder / "run")
        for path in sorted(folder.iterdir()):
            report(f"a million rows, {path.suffix or 'run folder'}", path)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit("Name the folder that `make probe` wrote.")
    main(Path(sys.argv[1]))
