"""Telling which body a name means from its looks."""
