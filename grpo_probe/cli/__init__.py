"""The grpo-probe command."""
