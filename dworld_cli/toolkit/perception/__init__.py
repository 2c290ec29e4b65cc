"""From depth views to a twin: the table, the things on it and their shapes."""
