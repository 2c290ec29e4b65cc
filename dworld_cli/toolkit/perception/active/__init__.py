"""Where to look next, and what has changed since the last look."""
