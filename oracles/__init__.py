"""Checks that the harness is deterministic and wired correctly."""
