"""Where files go, and how they are written without losing any."""
