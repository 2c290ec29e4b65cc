"""From raw frames to views that can be compared: the sensor model, registration and depth filters."""
