"""Sense: write the twin, or judge whether the task is done."""

from dworld_cli.checks.physics import physics_check
from dworld_cli.checks.review import validate_twin
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.document import revalidated
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.records.decision import Completion
from dworld_cli.formats.records.outcomes import StageOutcome
from dworld_cli.formats.records.reports import Physics
from dworld_cli.formats.records.twin import Twin
from dworld_cli.stages.session import Session


def _observed_situation(session: Session) -> Situation:
    situation = session.situation
    if not any("observation" in entry.files for entry in situation.since("intent")):
        raise BadInput(
            f"{session.record.folder}: has no observation since its last chunk; run `dworld observe`"
        )
    return situation


def _given(situation: Situation) -> Twin | None:
    """The twin that the episode was started with, until it has been used or the scene has changed."""
    outdated = situation.progress.twins or situation.progress.disturbed
    return None if outdated else situation.latest("given", Twin)


def sense(
    session: Session, twin: Twin | None = None, source: object = "Sense's twin"
) -> tuple[Twin, Physics]:
    """Make `twin`, or else the one that the Sense agent writes, the current twin."""
    with session.record.writing():
        situation = _observed_situation(session)
        twin = twin or _given(situation) or session.ask(lambda: session.sense.reconstruct(situation))
        with naming(source):
            world = validate_twin(revalidated(twin, Twin), situation.robot)
        twin = twin.replace(state=world.state(world.qpos()))
        physics = physics_check(situation, twin)
        detail = f"twin of {', '.join(twin.things or physics.bodies) or 'nothing'}"
        if known := [name for name, p in twin.parameters.items() if p.provenance == "library"]:
            detail += f"; from the library: {', '.join(known)}"
        if twin.unmodelled:
            detail += f"; not modelled: {'; '.join(twin.unmodelled)}"
        if twin.viewpoints:
            detail += f"; asks for {len(twin.viewpoints)} more view{'s' * (len(twin.viewpoints) > 1)}"
        session.record.append(
            "sense", detail="; ".join([detail, *physics.problems]), twin=twin, physics=physics
        )
    return twin, physics


def check(session: Session) -> Completion:
    """The completion check. Nothing else makes an episode a success."""
    with session.record.writing():
        situation = _observed_situation(session)
        if not situation.task:
            raise BadInput(f"{session.record.folder}: has no task to check")
        completion = session.ask(lambda: session.sense.confirm(situation))
        with naming("Sense's judgment"):
            revalidated(completion, Completion)
        completion = completion.replace(inputs=situation.hashes("twin", "observation"))
        hopeless = completion.verdict == "unseen" and not completion.viewpoints
        outcome = StageOutcome.UNCONFIRMED if hopeless else StageOutcome(completion.verdict)
        session.record.append(
            "check", outcome, f"{outcome}: {'; '.join(completion.reasons)}", completion=completion
        )
    return completion
