"""From a user's model and profile to the robot that dworld runs."""
