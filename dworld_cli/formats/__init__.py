"""The files that dworld reads and writes."""
