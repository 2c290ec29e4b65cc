"""dworld: plan in an explicit MuJoCo twin, gate every motion, revise the twin from measurements."""

__version__ = "0.1.0"
