"""What to run: the settings, the plan file, what a plan implies, and the frozen plan."""
