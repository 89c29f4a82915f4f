"""Carry out a plan: decide what runs next, and put its episodes in the run folder."""
