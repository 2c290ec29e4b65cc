"""From a task's words to steps and goal predicates."""
