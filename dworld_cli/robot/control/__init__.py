"""From a chunk to joint targets, and the monitor that runs them."""
