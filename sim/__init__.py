"""The pick-place task, its expert, and the adapter for any Gymnasium env."""
