"""Fitting shapes to views, and choosing among them."""
