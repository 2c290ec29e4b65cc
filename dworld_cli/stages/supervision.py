"""Running a gated chunk with the monitor's guards, and adding what they felt and saw to its motion."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.space.contact_location import located
from dworld_cli.checks.space.contact_prediction import predicted_contacts
from dworld_cli.checks.space.intrusion import IntrusionGuard
from dworld_cli.checks.space.known_space import KnownSpace, known_space
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.records.motion import Motion
from dworld_cli.robot.control import monitor
from dworld_cli.robot.control.contact_guard import ContactGuard
from dworld_cli.stages.session import Session
from dworld_cli.stages.splicing import PolicySplicer


class Guards:
    """Touch and sight, over one trial."""

    def __init__(
        self, trial: GateTrial, space: KnownSpace, views: Sequence[View], learnt: Sequence[Array] = ()
    ) -> None:
        stream, run = trial.stream, trial.rollout
        assert stream and run
        self.trial, self.space, self._views, self._first = trial, space, views, 0
        contacts, settings = predicted_contacts(run, trial.chunk), trial.start.settings
        self.touch = ContactGuard(space.robot, stream.targets, run.joints, contacts, settings, learnt)
        self.sight = IntrusionGuard(trial, space, views)
        self.both: monitor.Guarded = (self.touch, self.sight)

    @classmethod
    def of(cls, session: Session, trial: GateTrial, fresh: Observation) -> "Guards":
        """`fresh` is the observation that the chunk was last gated on."""
        situation = session.situation
        earlier, views = situation.latest("motion", Motion), fresh.depth_views if session.link.watches else []
        return cls(trial, known_space(situation), views, list(earlier.servo_errors) if earlier else [])

    def following(self, trial: GateTrial) -> "Guards":
        """For a chunk that is to be spliced."""
        return Guards(trial, self.space, self._views)

    def take_over(self, earlier: "Guards", first: int) -> None:
        """In motion. `first` is the tick at which this trial begins."""
        self._first = first
        self.touch.take_over(earlier.touch, first)
        self.sight.take_over(earlier.sight, first)

    def added_to(self, motion: Motion) -> Motion:
        touch, sight = self.touch, self.sight
        motion = replace(
            motion,
            frames=sight.frames,
            frame_ticks=sight.ticks,
            servo_errors=touch.learnt,
            occupied=sight.intruder,
        )
        if not touch.collision:
            return motion
        contact, occupied = located(self.trial, self.space, motion, touch.collision, self._first)
        contact = contact.replace(load_left_n=round(touch.load_left, 1))
        return replace(motion, stopped=f"{motion.stopped} ({contact})", contact=contact, occupied=occupied)


def run_supervised(
    session: Session, guards: Guards, splicer: PolicySplicer | None = None
) -> tuple[Motion, OutsideFailure | None]:
    """As `monitor.run_stream`, for the guards' trial and whatever the splicer adds to it."""
    trial = guards.trial
    assert trial.stream and trial.rollout
    captures = {
        int(tick): action.capture
        for tick, action in zip(trial.stream.ends, trial.chunk.actions, strict=False)
        if action.capture
    }
    with splicer.running() if splicer else nullcontext():
        motion, failure = monitor.run_stream(
            session.link,
            trial.start.robot,
            trial.stream,
            trial.rollout.joints,
            captures,
            trial.start.settings,
            session.stop_reason,
            session.record.trail.extend,
            guards.both,
            splicer,
        )
    return (splicer.guards if splicer else guards).added_to(motion), failure
