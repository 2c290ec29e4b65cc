"""Cloth: finding it in views, laying a sheet over what was found, and writing that into a twin."""
