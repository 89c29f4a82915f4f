"""From rows to a verdict. Nothing here needs a policy or a simulator."""
