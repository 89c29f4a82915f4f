"""Running on Ray: one runner for each actor."""
