"""From depth views to a twin: the table, the things on it and their shapes.

`pipeline` writes a twin, `updating` a later one, and `tracking` finds a twin's bodies again. They go through
`mapping`, `segmentation`, `templates` and `fitting`, and `scene`, in that order.
"""
