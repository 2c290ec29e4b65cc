"""The files of exported environments and data sets."""
