"""Find what a command changed. `tracker` states the invariants."""
