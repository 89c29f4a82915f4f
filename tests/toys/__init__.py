"""The small policies and envs that tests and benchmarks share. Env modules import no torch."""
