"""The stages of Algorithm 1, each a function over a record."""
