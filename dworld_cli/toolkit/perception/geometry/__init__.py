"""Shapes, before they are written as MJCF."""
