"""Look for the faults of a training harness in its logs."""
