"""The robot as the harness knows it: model, controller, monitor and link."""
