"""From depth views to a twin: the table, the things on it and their shapes.

`frame/` drafts a twin from an imported frame, `multiview/` from a robot's views, and `cloth/` adds towels.
`tracking` finds a twin's bodies again. The rest is what they share:

- depth and colour: `surface`, `planes`, `table`, `colours`, and `clouds` for Open3D;
- shapes: `solids`, `shapes`, `upright`, `convex`;
- between shapes and twins: `writer`, `reading`, `grafting`.
"""
