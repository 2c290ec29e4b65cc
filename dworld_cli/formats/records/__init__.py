"""The documents and arrays that a record holds."""
