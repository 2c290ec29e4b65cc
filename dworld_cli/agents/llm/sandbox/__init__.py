"""Where an agent's commands run: Landlock and seccomp, which need no privileges."""
