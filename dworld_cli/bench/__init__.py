"""The benchmark: tasks x seeds x conditions, scored from the simulator's true state."""
