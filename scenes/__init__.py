"""Bundled scenes. Only the simulator reads them."""
