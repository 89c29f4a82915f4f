"""The folders of runs and trainings. Nothing outside this package reads or writes their data."""
