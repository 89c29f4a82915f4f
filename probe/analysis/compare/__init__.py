"""Which is better now: the policies of one run, or evaluations from other tools."""
