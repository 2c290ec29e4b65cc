"""Sense and Plan that need no key: thin policies over the toolkit."""
