"""What is known of the space that the robot moves through: seen, felt, or neither."""
