"""What an agent is told: its role once, and for each job all that it would otherwise have to ask for."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dworld_cli.agents.llm import library_files, prompts
from dworld_cli.agents.llm.agent_context import GIVEN, AgentContext
from dworld_cli.agents.llm.prompts import describe, reference
from dworld_cli.agents.llm.prompts.earlier_views import earlier_views
from dworld_cli.agents.llm.tools import findings, pictures
from dworld_cli.agents.llm.tools.definition import Output
from dworld_cli.agents.roles import Role
from dworld_cli.checks.review import validate_twin
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import OutsideFailure, Stopped
from dworld_cli.formats.observation import with_depth
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.reports import Acceptance
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.world import World

T = TypeVar("T")
EMPTY = Twin(
    mjcf="<mujoco><compiler angle='radian'/><option fricmix='min' impratio='100'/><worldbody/></mujoco>"
)
MAP_MARGIN_M = 0.1


def instructions(role: Role, context: AgentContext) -> list[str]:
    """What both roles are told, then what this one is."""
    values = {
        "settings": context.settings,
        "capped": context.backend.capped,
        "reference": reference.sections(),
    }
    robot = (
        describe.robot(context.situation)
        if context.situation.robot
        else "There is none: the data was imported."
    )
    return [prompts.render("common", robot=robot, **values), prompts.render(role, **values)]


def _builtin(role: Role, situation: Situation, work: Callable[[Any], T]) -> tuple[T | None, str]:
    """What the built-in agent makes of it, or why nothing. As a mere head start, it may fail in any way."""
    try:
        return work(import_module(f"dworld_cli.agents.builtin.{role}").make(role, situation.record)), ""
    except Exception as error:
        # Built-in Plan stalls on words that it cannot ground, which a model may well understand.
        if isinstance(error, OutsideFailure) or (
            isinstance(error, Stopped) and error.status is not Status.STALLED
        ):
            raise
        return None, str(error).partition(". ")[0][:300] or type(error).__name__


def _render(prompt: str, context: AgentContext, peer: Role, **values: Any) -> str:
    scripts = sorted(path.name for path in context.place(peer).glob("*.py"))[:20]
    # An external agent has both roles, and knows what it wrote itself.
    passed = (
        {"notes": context.notes(peer), "scripts": scripts}
        if context.backend.capped
        else {"notes": "", "scripts": []}
    )
    text = prompts.render(
        prompt, situation=context.situation, describe=describe, peer=peer.title(), **passed, **values
    )
    return text if prompt == "confirm" else text + library_files.offer(context)


def _photos(situation: Situation, depth_too: bool = False) -> dict[str, bytes]:
    """The latest images, by caption. Those with depth also show, smaller, in a comparison."""
    every = situation.still_views
    latest = list(enumerate(every))[-len(situation.observation.views) :]
    return {f"view {i}": pictures.photo(v) for i, v in latest if v.image and (depth_too or v.counts is None)}


def _statement(situation: Situation) -> str:
    """Plan's last words. A listed chunk's decision has none."""
    planned = [entry for entry in situation.entries if entry.calls_plan]
    return situation.record.read(planned[-1].files["decision"], Decision).notes if planned else ""


def write_draft(context: AgentContext) -> tuple[Twin, str]:
    """Leave the built-in draft where commands find it. Returns it, and why it is empty if it is."""
    situation = context.situation

    def drafted(sense: Any) -> Twin:
        return validate_twin(sense.reconstruct(situation), situation.robot).twin

    draft, failure = _builtin("sense", situation, drafted)
    (draft or EMPTY).save(context.place(GIVEN) / "draft.json")
    if situation.twin:
        situation.twin.save(context.place(GIVEN) / "previous.json")
    return draft or EMPTY, failure


def reconstruct(context: AgentContext, draft: Twin, failure: str = "", assignment: str = "") -> Output:
    situation, checked = context.situation, findings.twin_checked(context.situation, draft)
    images = _photos(situation)
    if depth := with_depth(situation.still_views):
        images["the depth from above"] = pictures.from_above(depth, *_extent(draft))
    previous = findings.compared(situation, situation.twin) if situation.twin else Output("")
    if previous.images:
        images["the previous twin's comparison"] = previous.images[0]
    images["the draft's comparison"] = checked.images[0]
    values = {"draft": draft, "failure": failure, "assignment": assignment, "chunks": situation.chunks[-6:]}
    values |= {"checked": checked.text, "previous": previous.text, "statement": _statement(situation)}
    return Output(_render("reconstruct", context, "plan", captions=[*images], **values), [*images.values()])


def _extent(twin: Twin) -> tuple[Sequence[float], Sequence[float]]:
    """A rectangle around the twin's things, and the middle of the table."""
    world = World(twin)
    places = world.posed().xpos[
        [i for name, i in world.seen_as.items() if name not in ("world", "table")], :2
    ]
    places = np.vstack([places, (-0.15, -0.15), (0.15, 0.15)])
    return (places.min(0) - MAP_MARGIN_M).tolist(), (places.max(0) + MAP_MARGIN_M).tolist()


def confirm(context: AgentContext) -> Output:
    situation = context.situation
    checked = findings.compared(situation, situation.current, latest_only=True)
    images = _photos(situation, depth_too=True) | {"the comparison": checked.images[0]}
    earlier = {f"EARLIER: {caption}": pictures.photo(view) for caption, view in earlier_views(situation)}
    images |= earlier
    hint, _ = _builtin("sense", situation, lambda sense: sense.confirm(situation))
    values = {
        "checked": checked.text,
        "hint": hint,
        "earlier": bool(earlier),
        "statement": _statement(situation),
    }
    return Output(_render("confirm", context, "plan", captions=[*images], **values), [*images.values()])


def answer(context: AgentContext, question: str) -> Output:
    return Output(prompts.render("answer", situation=context.situation, describe=describe, question=question))


def decide(context: AgentContext, ahead: bool = False, overtaken: str = "") -> Output:
    situation, twin = context.situation, context.situation.current
    called = max((i for i, entry in enumerate(situation.entries) if entry.calls_plan), default=-1)
    news = situation.entries[called + 1 :]
    ran = sum("execution" in entry.files for entry in news)
    revised = [entry.files["acceptance"] for entry in news if "acceptance" in entry.files]
    # After a refusal the twin and the images are what they were.
    moved_on = ahead or any({"twin", "observation"} & entry.files.keys() for entry in news)
    checked = findings.compared(situation, twin, latest_only=True) if moved_on else Output("")
    new_twin = ahead or any(entry.stage == "sense" for entry in news)
    images = _photos(situation) | {"the comparison": checked.images[0]} if moved_on else {}

    def proposed(plan: Any) -> tuple[Decision, str]:
        decision = plan.decide(situation)
        return decision, findings.decision_checked(situation, decision).text

    found, failure = _builtin("plan", situation, proposed)
    proposal, reviewed = found or (None, "")
    _leave(proposal, context.place(GIVEN) / "proposal.json")
    asking = situation.objection or (twin if not situation.chunks else None)
    values = {
        "ahead": ahead,
        "overtaken": overtaken,
        "twin": twin,
        "new_twin": new_twin,
        "checked": checked.text,
        "chunks": situation.history[-ran:] if ran else [],
        "rulings": situation.record.read(revised[-1], Acceptance) if revised else None,
        "viewpoints": asking.viewpoints if asking else [],
        "proposal": proposal,
        "reviewed": reviewed,
        "failure": failure,
        "remaining": _remaining(context),
    }
    return Output(_render("decide", context, "sense", captions=[*images], **values), [*images.values()])


def _remaining(context: AgentContext) -> str:
    """Leave the chunks that were listed and have not run, and say what the gate makes of them now."""
    situation, path = context.situation, context.place(GIVEN) / "remaining.json"
    last, since = situation.latest("decision", Decision), situation.since("plan")
    ran = any("execution" in entry.files for entry in since) and not any(e.stage == "sense" for e in since)
    rest = (
        last.replace(chunk=last.later[0], later=last.later[1:], revisions=[])
        if last and last.later and ran
        else None
    )
    _leave(rest, path)
    if rest is None:
        return ""
    verdicts = [(trial.chunk.label, trial.verdict.refusals) for trial in findings.tried(situation, rest)[1]]
    return "; ".join(
        f"{label!r} {f'is REFUSED ({refusals[0]})' if refusals else 'passes'}" for label, refusals in verdicts
    )


def _leave(decision: Decision | None, path: Path) -> None:
    path.unlink(missing_ok=True)
    if decision:
        decision.save(path)
