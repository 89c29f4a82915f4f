"""From rows to a verdict, as pure functions. Nothing here needs a policy or a simulator."""
