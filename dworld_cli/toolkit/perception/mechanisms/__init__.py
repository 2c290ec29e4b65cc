"""Templates of things with moving parts: cases with drawers, doors and lids; knobs, valves and buttons."""
