"""One request in which a model names the bodies and restates the task for the built-in planner."""

from dataclasses import dataclass

from dworld_cli.agents.llm import prompts
from dworld_cli.agents.llm.agent_context import AgentContext
from dworld_cli.agents.llm.backends.model_backend import ModelBackend
from dworld_cli.agents.llm.loop import Job, work
from dworld_cli.agents.llm.tools import pictures
from dworld_cli.agents.llm.tools.definition import Output, Tool
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput, Stopped
from dworld_cli.formats.records.decision import TaskReading
from dworld_cli.formats.records.journal import parse_names
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.language import grounding, scene_graph
from dworld_cli.toolkit.language.referring import caption
from dworld_cli.toolkit.recognition.crops import crops
from dworld_cli.twin.world import World

READER = "reader"
"""The name of its transcript."""
MOST_REQUESTS = 3
PHOTOS = 3


class NeedsCode(Exception):
    """The built-in planner has no words, or no bodies, for the task."""


class SubmitReading(Model):
    """Give `names` and `steps`; or else one of `needs_code` and `impossible`."""

    names: list[str] = []
    """Each is NAME=BODY. Repeat a name for each body that has it."""
    steps: str = ""
    """The whole task in the planner's words."""
    needs_code: str = ""
    """Why the planner cannot do it, if a thing in the photos is not listed or a step is not among the planner's."""
    impossible: str = ""
    """Why nobody can do it, if it needs a thing that is not in the photos."""


@dataclass(frozen=True)
class ModelReader:
    backend: ModelBackend

    def needed(self, situation: Situation, twin: Twin) -> bool:
        return not (situation.reading and situation.reading.task)

    def read(self, situation: Situation, twin: Twin) -> TaskReading:
        def submit_reading(context: AgentContext, said: SubmitReading) -> Output:
            if said.needs_code or said.impossible:
                return Output("Noted.", result=said)
            if not said.steps.strip():
                raise BadInput("`steps` is empty")
            reading = TaskReading(task=said.steps, names=parse_names(said.names))
            return Output(
                "Accepted.", result=grounding.ground(situation.task, twin, situation, reading).reading
            )

        submit = Tool(SubmitReading, submit_reading)
        job = Job("read", _brief(situation, twin), submit, MOST_REQUESTS)
        try:
            result = work(AgentContext(READER, situation, self.backend), [], [submit], job)
        except Stopped as stop:
            if stop.status is not Status.REQUEST_CAP:
                raise
            raise NeedsCode(f"the model gave no usable reading in {MOST_REQUESTS} requests") from stop
        if isinstance(result, TaskReading):
            return result
        if result.needs_code:
            raise NeedsCode(result.needs_code)
        raise Impossible(Status.STALLED, f"the model finds the task impossible: {result.impossible}")


class Impossible(Stopped):
    """A coding agent would do no better."""


def _brief(situation: Situation, twin: Twin) -> Output:
    items = [item for item in scene_graph.items(World(twin)).values() if not (item.is_table or item.is_part)]
    views = [view for view in situation.still_views if view.image]
    # The first fixed camera's picture says which way is left.
    cameras = situation.machine.profile.cameras
    latest = {view.name: view for view in views}
    order = sorted(
        (name for name in cameras if name in latest), key=lambda name: bool(cameras[name].mount.body)
    )
    text = prompts.render(
        "read",
        task=situation.task,
        instructions=situation.instructions,
        given=situation.record.setup.names,
        bodies=[
            caption(item) + "".join(_features(item.thing.cavities, item.thing.controls)) for item in items
        ],
    )
    sheet = pictures.contact_sheet(
        {item.name: crop.pictures()[0] for item in items for crop in crops(item, views, 1)}
    )
    return Output(text, [sheet, *(pictures.shown(latest[name].image) for name in order[:PHOTOS])])


def _features(cavities: list[str], controls: list[str]) -> list[str]:
    return [", hollow"] * bool(cavities) + [", with a lever or button"] * bool(controls)
