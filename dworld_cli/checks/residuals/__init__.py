"""Replays of what the robot did, and their residuals against what it measured (Eq. 1)."""
