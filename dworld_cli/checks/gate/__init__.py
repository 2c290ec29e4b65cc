"""The gate G of Sec. 3, and what it knows of the space around the robot."""
