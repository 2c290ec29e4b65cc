"""The hidden world behind the simulated robot. It runs as its own process; nothing imports it."""
