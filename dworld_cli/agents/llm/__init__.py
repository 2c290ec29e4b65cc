"""Sense and Plan as coding agents: one loop, a model behind litellm, and a sandbox (Sec. 4.4, App. A)."""
