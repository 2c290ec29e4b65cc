"""Working drawers, doors, lids and knobs: what a twin says of them, strokes, and joints inferred from those."""
