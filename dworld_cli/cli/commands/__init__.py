"""One module per command. Each registers itself on import and imports its stage late."""
