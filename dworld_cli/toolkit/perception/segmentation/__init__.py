"""Which pixels belong together."""
