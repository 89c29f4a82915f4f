"""Small heads that were cloned from the expert of the pick-place task."""

BUNDLED_POLICIES = ("ar", "flow", "student")
