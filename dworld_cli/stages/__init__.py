"""The stages of Algorithm 1 and the offline stages, each a function over a record."""
