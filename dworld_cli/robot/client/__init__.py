"""The harness's end of the driver protocol."""
