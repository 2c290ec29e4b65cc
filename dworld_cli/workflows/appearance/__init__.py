"""Twins that look like the scene: textures projected from a record's views, and images drawn with them."""
