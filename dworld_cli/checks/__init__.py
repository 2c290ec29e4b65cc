"""The harness's measurements and hard checks."""
