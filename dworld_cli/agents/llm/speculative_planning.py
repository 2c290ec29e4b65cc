"""Planning ahead of perception (App. F): a decision made on the draft, and tested in the finished twin."""

from dworld_cli.agents.llm.agent_context import GIVEN, AgentContext
from dworld_cli.agents.llm.tools import findings
from dworld_cli.checks.situation import S, Situation
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.journal import Entry, Record
from dworld_cli.formats.records.twin import Twin


class OnDraft(Situation):
    """As things would stand if Sense submitted its draft now."""

    def __init__(self, record: Record, draft: Twin) -> None:
        super().__init__(record)
        self.entries, self.draft = [*self.entries, Entry(stage="sense")], draft
        self.reason = "Sense is reconstructing"

    def latest(self, role: str, kind: type[S]) -> S | None:
        return self.draft if role == "twin" else super().latest(role, kind)  # type: ignore[return-value]


def keep(context: AgentContext, decision: Decision) -> None:
    """Leave the decision for the planning call that follows this reconstruction, in any process."""
    inputs = {"entries": str(len(context.situation.record.entries) + 1)}
    decision.replace(revisions=[], inputs=inputs).save(context.place(GIVEN) / "ahead.json")


def take(context: AgentContext) -> tuple[Decision | None, str]:
    """The decision that was planned ahead if it passes in the finished twin, or else why it does not."""
    situation, given = context.situation, context.place(GIVEN)
    if not (given / "ahead.json").exists():
        return None, ""
    decision = Decision.load(given / "ahead.json")
    if decision.inputs.get("entries") != str(len(situation.entries)):
        return None, ""
    if decision.chunk is None:
        return None, "it had no chunk"
    if situation.current.viewpoints != Twin.load(given / "draft.json").viewpoints:
        return None, "Sense changed the viewpoints that it asks for"
    try:
        checked = findings.decision_checked(situation, decision)
    except BadInput as error:
        return None, str(error)
    return (None, checked.text) if checked.failed else (decision, "")
