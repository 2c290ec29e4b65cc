"""What the simulated cameras make of the true world."""
