"""Whoever answers the agent loop: a model, a stored transcript or an external agent."""
