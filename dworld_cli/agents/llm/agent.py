"""Sense and Plan as coding agents. Each call is one job for the loop."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from dworld_cli.agents.llm import speculative_planning
from dworld_cli.agents.llm.agent_context import AgentContext
from dworld_cli.agents.llm.backends.external import EXTERNAL
from dworld_cli.agents.llm.backends.litellm_client import Client
from dworld_cli.agents.llm.backends.model_backend import ModelBackend
from dworld_cli.agents.llm.backends.transcript_replay import TranscriptReplay
from dworld_cli.agents.llm.background import in_background
from dworld_cli.agents.llm.escalation import Escalating
from dworld_cli.agents.llm.loop import Job, work
from dworld_cli.agents.llm.prompts import prompt_builder
from dworld_cli.agents.llm.reader import READER
from dworld_cli.agents.llm.sandbox.run import require_sandbox
from dworld_cli.agents.llm.tools import catalogue, twin_merging
from dworld_cli.agents.llm.tools.definition import Tool
from dworld_cli.agents.llm.transcript import transcript_path
from dworld_cli.agents.roles import Role, make_agent
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, Stopped
from dworld_cli.formats.records.decision import Completion, Decision
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.twin import Twin

REPLAY = "replay:"
_OWN_FAILURES = Status.MODEL_FAILED, Status.REQUEST_CAP
"""These end one helper's work, and not the episode."""


def make(role: Role, record: Record) -> "Agent | Escalating":
    """The agent for a litellm model's name or `replay:RECORD`."""
    name = getattr(record.setup, role)
    if name == EXTERNAL:
        raise BadInput(
            f"{record.folder}: its agent is external; carry on with `dworld mcp --resume {record.folder}`"
        )
    record.memo.recall(require_sandbox, None, _sandbox_confines, 1)
    setup, backend = record.setup, _backend(name, record)
    cheap_first = setup.sense == setup.plan and setup.settings.coding_agents == "fallback"
    if isinstance(backend, TranscriptReplay):
        cheap_first &= transcript_path(backend.source, READER, 1).exists()
    agent = Agent(backend)
    return Escalating(backend, agent, agent) if cheap_first and setup.source == "robot" else agent


def _sandbox_confines() -> bool:
    require_sandbox()
    return True


def _backend(name: str, record: Record) -> ModelBackend:
    if name.startswith(REPLAY):
        return TranscriptReplay(Path(name.removeprefix(REPLAY)))
    return Client(name, record.setup.settings)


class Agent:
    """Fills either role. Its memory is the record's transcripts and workspaces."""

    def __init__(self, backend: ModelBackend) -> None:
        self.backend = backend
        self._questions: Counter[int] = Counter()

    def reconstruct(self, situation: Situation) -> Twin:
        with self._context("sense", situation) as context:
            draft, failure = prompt_builder.write_draft(context)
            job = Job(
                "reconstruct", prompt_builder.reconstruct(context, draft, failure), catalogue.submit_twin
            )
            planning = None if failure else self._plan_ahead(context, draft)
            twin = self._work("sense", replace(context, split=_SubAgents(context, draft).split), job)
            if planning and (decision := _result(planning)[0]):
                speculative_planning.keep(context, decision)
            return twin

    def confirm(self, situation: Situation) -> Completion:
        with self._context("sense", situation) as context:
            return self._work(
                "sense", context, Job("confirm", prompt_builder.confirm(context), catalogue.submit_completion)
            )

    def answer(self, situation: Situation, question: str) -> str:
        with self._context("sense", situation) as context:
            return self._work(
                "sense",
                context,
                Job("answer", prompt_builder.answer(context, question), catalogue.submit_answer),
            )

    def decide(self, situation: Situation) -> Decision:
        def consult(question: str) -> str:
            round_number, budget = situation.progress.round, situation.settings.questions
            if self._questions[round_number] >= budget:
                raise BadInput(f"this round's {budget} questions are used up")
            self._questions[round_number] += 1
            return make_agent("sense", situation.record).answer(situation, question)

        with self._context("plan", situation) as context:
            decision, overtaken = speculative_planning.take(context)
            if decision:
                return decision
            job = Job(
                "decide", prompt_builder.decide(context, overtaken=overtaken), catalogue.submit_decision
            )
            return self._work("plan", replace(context, consult=consult), job)

    @contextmanager
    def _context(self, role: Role, situation: Situation) -> Iterator[AgentContext]:
        context = AgentContext(role, situation, self.backend)
        try:
            yield context
        finally:
            context.dismissed.set()

    def _work(self, role: Role, context: AgentContext, job: Job) -> Any:
        own: Sequence[Tool] = catalogue.SENSE if role == "sense" else catalogue.PLAN
        return work(
            context,
            prompt_builder.instructions(role, context),
            own if self.backend.capped else catalogue.EXTERNAL,
            job,
        )

    def _plan_ahead(self, sense: AgentContext, draft: Twin) -> Future[Decision] | None:
        """Start Plan on the draft, if the settings ask for it and a model has that role."""
        situation = sense.situation
        if not (self.backend.capped and situation.robot and situation.settings.plan_ahead):
            return None
        chosen = make_agent("plan", situation.record)
        if not isinstance(plan := chosen.plan if isinstance(chosen, Escalating) else chosen, Agent):
            return None
        on_draft = speculative_planning.OnDraft(situation.record, draft)
        context = AgentContext("plan", on_draft, plan.backend, {"DWORLD_ON_DRAFT": "1"}, sense.dismissed)

        def decide() -> Decision:
            return plan._work(
                "plan",
                context,
                Job("plan ahead", prompt_builder.decide(context, ahead=True), catalogue.submit_decision),
            )

        return in_background(decide)


class _SubAgents:
    """Parallel perception (App. F), within one reconstruction's budget."""

    def __init__(self, lead: AgentContext, draft: Twin) -> None:
        self.lead, self.draft, self.started = lead, draft, 0

    def split(self, assignments: list[str]) -> tuple[Twin, str]:
        if len(assignments) > (left := self.lead.settings.sub_agents - self.started):
            raise BadInput(f"this reconstruction has {left} sub-agents left")
        outcomes = [_result(future) for future in [self._start(assignment) for assignment in assignments]]
        twin, disagreements = twin_merging.merged(self.draft, [edit for edit, _ in outcomes if edit])
        lines = [f"A sub-agent gave no twin: {failure}" for _, failure in outcomes if failure]
        lines += [f"The sub-agents' notes: {twin.notes}"] if twin.notes else []
        return twin, "\n".join([*lines, *(disagreements or ["The sub-agents do not disagree."])])

    def _start(self, assignment: str) -> Future[Twin]:
        self.started += 1
        context = replace(self.lead, name=f"part{self.lead.situation.progress.twins + 1}.{self.started}")
        job = Job(
            "reconstruct",
            prompt_builder.reconstruct(context, self.draft, assignment=assignment),
            catalogue.submit_twin,
        )
        system = prompt_builder.instructions("sense", context)
        return in_background(lambda: work(context, system, catalogue.SUB_AGENT, job))


def _result(helper: Future[Any]) -> tuple[Any, str]:
    try:
        return helper.result(), ""
    except Stopped as stop:
        if stop.status not in _OWN_FAILURES:
            raise
        return None, str(stop)
