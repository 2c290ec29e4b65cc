"""Building a twin from the several noisy, posed views of a robot's cameras."""
