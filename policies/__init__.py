"""The head protocols, the bundled heads, and loading a policy by name."""
