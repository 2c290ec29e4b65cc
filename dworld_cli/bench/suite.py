"""What a benchmark is made of: tasks, seeds and conditions."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.storage import files
from dworld_cli.robot.client import simulated
from dworld_cli.stages.start import Options

MOST_SEEDS = 10_000
_AS_IN_THE_PAPER = {"probing": False, "sampled_twins": 0}
CONDITIONS: dict[str, dict[str, Any]] = {
    "open-loop": {"feedback": "none", **_AS_IN_THE_PAPER},
    "reconstruction": {"feedback": "reconstruction", **_AS_IN_THE_PAPER},
    "revision": _AS_IN_THE_PAPER,
    "default": {},
}
"""The settings by which each condition departs from the default, which is revision with probing."""


@dataclass(frozen=True)
class BenchCase:
    """One episode of the benchmark."""

    task: str
    scene: str
    seed: int
    condition: str

    @property
    def name(self) -> str:
        """Of its folder: readable, and distinct even for tasks that make the same words."""
        words = re.findall(r"[a-z0-9]+", self.task.lower())
        tag = files.digest(f"{self.scene}\n{self.task}".encode())[:6]
        return f"{'-'.join(words)[:48]}-{tag}/{self.condition}-{self.seed}"

    def options(self, shared: Options) -> Options:
        settings = shared.settings.replace(**CONDITIONS[self.condition])
        return replace(shared, task=self.task, scene=self.scene, seed=self.seed, settings=settings)


def parse_seeds(text: str) -> list[int]:
    """From `7`, `0-19` or `1,5,10-12`."""
    spans = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise BadInput(
                f"--seeds {text}: expected a number, a rising range such as 0-19, or a list of them"
            )
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    limits.require(sum(map(len, spans)), MOST_SEEDS, "--seeds: number of seeds")
    return sorted({seed for span in spans for seed in span})


def scene_tasks(tasks: Sequence[str], scenes: Sequence[str]) -> list[tuple[str, str]]:
    """(scene, task) pairs. The simulator fills in whichever is not given."""
    tasks = [" ".join(task.split()) for task in tasks]
    if tasks and scenes:
        return list(dict.fromkeys(itertools.product(scenes, tasks)))
    link, reply = simulated.launch("tasks", tasks=tasks)
    link.close()
    if tasks:
        return list(dict.fromkeys(zip(reply["scenes"], tasks, strict=True)))
    for scene in set(scenes) - reply["tasks"].keys():
        raise BadInput(f"{unknown('scene', scene, reply['tasks'])}; a scene from a file needs --task")
    return [
        (scene, task) for scene in dict.fromkeys(scenes or reply["tasks"]) for task in reply["tasks"][scene]
    ]


def cases(
    pairs: Sequence[tuple[str, str]], seeds: Sequence[int], conditions: Sequence[str]
) -> list[BenchCase]:
    """Seed by seed, so that a run that is cut short has sampled every cell evenly."""
    for name in set(conditions) - CONDITIONS.keys():
        raise unknown("condition", name, CONDITIONS)
    chosen = [name for name in CONDITIONS if name in conditions or not conditions]
    return [BenchCase(task, scene, seed, name) for seed in seeds for scene, task in pairs for name in chosen]
