"""Running a gated chunk with the monitor's guards, and adding what they felt and saw to its motion."""

from dataclasses import replace

from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.space.contact_location import located
from dworld_cli.checks.space.contact_prediction import predicted_contacts
from dworld_cli.checks.space.intrusion import IntrusionGuard
from dworld_cli.checks.space.known_space import known_space
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.motion import Motion
from dworld_cli.robot.control import monitor
from dworld_cli.robot.control.contact_guard import ContactGuard
from dworld_cli.stages.session import Session


def run_supervised(
    session: Session, trial: GateTrial, fresh: Observation
) -> tuple[Motion, OutsideFailure | None]:
    """As `monitor.run_stream`. `fresh` is the observation that the chunk was last gated on."""
    situation, link, stream, run = session.situation, session.link, trial.stream, trial.rollout
    assert stream and run
    robot, settings, space = situation.machine, situation.settings, known_space(situation)
    earlier = situation.latest("motion", Motion)
    learnt = list(earlier.servo_errors) if earlier else []
    touch = ContactGuard(
        robot, stream.targets, run.joints, predicted_contacts(run, trial.chunk), settings, learnt
    )
    sight = IntrusionGuard(trial, space, fresh.depth_views if link.watches else [])
    captures = {
        int(tick): action.capture
        for tick, action in zip(stream.ends, trial.chunk.actions, strict=False)
        if action.capture
    }
    keep = session.record.trail.extend
    motion, failure = monitor.run_stream(
        link, robot, stream, run.joints, captures, settings, session.stop_reason, keep, [touch, sight]
    )
    motion = replace(
        motion,
        frames=sight.frames,
        frame_ticks=sight.ticks,
        servo_errors=touch.learnt,
        occupied=sight.intruder,
    )
    if touch.collision:
        contact, occupied = located(trial, space, motion, touch.collision)
        contact = contact.replace(load_left_n=round(touch.load_left, 1))
        motion = replace(motion, stopped=f"{motion.stopped} ({contact})", contact=contact, occupied=occupied)
    return motion, failure
