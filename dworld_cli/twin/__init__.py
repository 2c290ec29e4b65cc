"""Compiling, stepping and rendering a twin."""
