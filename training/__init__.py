"""Cloning the bundled heads from the expert."""
