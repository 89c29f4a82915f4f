"""A reference GRPO trainer that checks its own harness."""
