"""Drafting a profile from a model alone: its arms, their grippers, and a home pose."""
