"""The reference trainer, the audit of logs, and cloning the bundled heads from the expert."""
