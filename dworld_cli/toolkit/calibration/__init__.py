"""Finding where the cameras are and how the encoders count, from depth images of the robot itself."""
