"""The work of the commands outside Algorithm 1: import, calibrate, refit, export and inspect."""
