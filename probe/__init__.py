"""A plan is rolled out into a run folder, and the analysis turns its rows into a verdict."""
