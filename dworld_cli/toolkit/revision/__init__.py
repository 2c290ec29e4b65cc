"""Explaining measurements: state corrections, parameter revisions and probes."""
