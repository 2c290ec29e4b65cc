"""A learned policy in the place of Plan."""
