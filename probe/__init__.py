"""The plan, the driver, the run folder, the reads and the verdict."""
