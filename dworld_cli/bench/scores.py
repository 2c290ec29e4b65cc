"""What is kept of each episode."""

from typing import Literal

from dworld_cli.formats.document import Document
from dworld_cli.formats.progress import SUCCESS


class Score(Document):
    kind: Literal["score"] = "score"
    task: str
    scene: str
    seed: int
    condition: str
    solved: bool | None
    """In the simulator's true final state. Null if the scene has no judge for this task."""
    status: str
    reason: str
    chunks: int
    planning_calls: int
    revisions_accepted: int
    reconstructions: int
    motion_s: float
    wall_s: float
    cpu_s: float
    """With the simulator's."""
    modelled_s: float
    """Motion, plus every twin and planning call at the costs in the settings."""

    @property
    def claimed(self) -> bool:
        return self.status == SUCCESS
