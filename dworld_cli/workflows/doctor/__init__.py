"""Doctor: find what is wrong with the installation or the robot before a task does."""
