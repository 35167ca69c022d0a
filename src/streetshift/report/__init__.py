"""One page for a planner, made from saved results alone."""
