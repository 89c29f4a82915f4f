"""`make bench`: the benchmarks of workers and policies, in one run on the same cores."""

import tyro

from benchmarks import registered_plan, slow_policy, vector_loop, vla_eval


def main(repeats: int = 3) -> None:
    for part in registered_plan, vector_loop, slow_policy, vla_eval:
        print(f"\n# {part.__doc__}", flush=True)
        part.main(repeats)


if __name__ == "__main__":
    tyro.cli(main)
