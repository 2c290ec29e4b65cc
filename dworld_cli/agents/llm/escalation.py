"""The cheap way first: the built-in agents work from a model's reading, and coding agents only if they fail."""

from dworld_cli.agents.builtin.plan import BuiltinPlan, reconstruction
from dworld_cli.agents.builtin.sense import BuiltinSense
from dworld_cli.agents.llm.backends.model_backend import ModelBackend
from dworld_cli.agents.llm.reader import Impossible, ModelReader, NeedsCode
from dworld_cli.agents.roles import Plan, Sense
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Stopped
from dworld_cli.formats.records.decision import Completion, Decision, TaskReading
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.twin import Twin

MOST_REFUSALS = 2


def escalated(situation: Situation) -> bool:
    """Whether Plan has handed the episode over. Only a model makes sense of an operator's words."""
    files = (entry.files.get("decision") for entry in situation.entries)
    readings = (situation.record.read(file, Decision).reading for file in files if file)
    return bool(situation.instructions) or any(reading and reading.given_up for reading in readings)


class Escalating:
    """Fills either role."""

    def __init__(self, backend: ModelBackend, sense: Sense, plan: Plan) -> None:
        """`sense` and `plan` are the coding agents."""
        self.sense, self.plan, self._cheap_plan = sense, plan, BuiltinPlan(ModelReader(backend))

    def reconstruct(self, situation: Situation) -> Twin:
        return (self.sense if escalated(situation) else BuiltinSense()).reconstruct(situation)

    def confirm(self, situation: Situation) -> Completion:
        if not escalated(situation) and situation.reading:
            completion = BuiltinSense().confirm(situation)
            # With nowhere left to look, that would end the episode.
            if completion.verdict != "unseen" or completion.viewpoints:
                return completion
        return self.sense.confirm(situation)

    def answer(self, situation: Situation, question: str) -> str:
        return self.sense.answer(situation, question)

    def decide(self, situation: Situation) -> Decision:
        if escalated(situation):
            return self.plan.decide(situation)
        try:
            decision = self._cheap_plan.decide(situation)
            if decision.chunk and len(situation.refusals) < MOST_REFUSALS:
                return decision
            cause = decision.notes or "the gate refuses its chunks"
        except NeedsCode as error:
            cause = str(error)
        except Stopped as stop:
            if stop.status is not Status.STALLED or isinstance(stop, Impossible):
                raise
            cause = str(stop)
        # The built-in twin may be what failed, so the coding agents begin with Sense.
        handing_over = reconstruction(
            situation, situation.current, [], [f"the built-in agents give up: {cause}"]
        )
        return handing_over.replace(reading=TaskReading(given_up=cause))
