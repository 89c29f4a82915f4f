"""Whether the better attempts have something in common that a policy can learn."""
