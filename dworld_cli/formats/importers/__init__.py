"""Readers of other programs' files: camera calibrations, RGB-D frames and motion logs."""
