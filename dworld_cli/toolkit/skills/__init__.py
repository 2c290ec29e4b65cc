"""One module for each kind of step that a recipe can name. See `tasks.Step.module`."""
