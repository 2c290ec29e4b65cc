"""Bayesian model selection among a part's joint hypotheses, from every chunk that has tried to move it.

It is a function of the record, so Plan's revisions, Sense's twins and the completion check agree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.decision import Aim
from dworld_cli.formats.records.mechanism import JointHypothesis, JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.formats.records.predicates import Joint
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.mechanisms.proprioception import HandPath, hand_path
from dworld_cli.toolkit.perception.mapping.range_image import best_images, range_images
from dworld_cli.toolkit.perception.mechanisms import articulation, boxes
from dworld_cli.toolkit.perception.mechanisms.articulation import JointReading, PartTracker
from dworld_cli.toolkit.perception.mechanisms.cases import PROUD
from dworld_cli.toolkit.perception.mechanisms.rotors import is_bar
from dworld_cli.toolkit.perception.scene.reading import table_height
from dworld_cli.twin.world import World

MOVED_M = 0.006
"""Of the handle."""
SEEN_MOVING, STUCK = 14.0, 4.0
"""Logarithms of likelihood ratios: of the best fit to a moved part over none, and against a way that did not give."""
RULED_OUT = 9.0
"""A hypothesis that trails by this much is not rendered again."""
LEAST_GAIN = 0.06
PROBE_REACH_M = 0.06
ALONG = 0.7
"""The cosine between two directions of the handle that count as one."""
ASKEW = 0.4
"""With a smaller one to the way back, the force that halts a hand comes from an axis that is off, not from a stop."""
LEAST_RAD = 0.08
"""A smaller turn says nothing of a hinge's place."""
LEAST_TRAVEL_RAD = 0.5
"""Between the two stops of any knob."""
WIDEST_RAD, PLAY_RAD = 2.4, 0.4
PRYING_M = 0.01
"""For a radian, half of what a bar that stays behind forces pads of 2 cm apart."""
SLIP_M = 0.025
"""A hand goes no farther than this along a handle that stays where it is."""
OFF_ITS_WAY = 1.5 * SEEN_MOVING
"""The logarithm of the likelihood ratio against a joint from whose path a hand that held on has strayed."""
NEARLY_OUT = 0.6
"""A drawer that slips from the fingers past this share of its guessed travel has met its stop."""
PUT_BACK = (PartRole.LID, PartRole.KNOB)
"""A probe takes these back before it lets go: a lid would fall, and a finger would press on a knob at its stop."""


@dataclass(frozen=True, eq=False)
class PartBelief:
    part: MovingPart
    """With the likeliest hypothesis chosen, and that one's pivot and range as they were measured."""
    weights: Array
    """The logarithm of each hypothesis's posterior, but for a constant."""
    position: float = 0.0
    """Of the chosen joint, after the last attempt."""
    moved: bool = False
    """Whether the part has been seen to move."""
    attempts: int = 0
    lost_count: bool = False
    """Whether a cross or wheel has slipped through the fingers, so that it may stand a spoke from where it seems to."""

    @property
    def confidence(self) -> float:
        return float(1 / np.exp(self.weights - self.weights.max()).sum())


def tracker(
    twin: Twin, mechanism: Mechanism, part: MovingPart, joint: JointHypothesis, views: Sequence[View]
) -> PartTracker:
    images = range_images(views, table_height(twin))
    frame = boxes.frame_of(mechanism) @ boxes.frame_of(part)
    low, high = np.clip(joint.range, -np.pi, np.pi)
    way = articulation.motions(joint, np.linspace(low, high, 5))
    places = boxes.moved(frame, way[:, :3, :3] @ articulation.grip_point(part) + way[:, :3, 3])
    return PartTracker(mechanism, part, joint, best_images(images, places, 4) if len(images) > 4 else images)


def as_compiled(world: World, part: MovingPart) -> JointHypothesis:
    """Its chosen hypothesis, with the twin's revisions."""
    if part.name not in world.joints:
        return part.joint
    joint = world.model.joint(part.name)
    low, high = map(float, joint.range)
    return part.joint.replace(
        axis=geometry.vec3(joint.axis), pivot=geometry.vec3(joint.pos), range=(low, high)
    )


def parts_of(twin: Twin) -> Iterator[tuple[str, Mechanism, MovingPart]]:
    """Those that the twin still has: a model's Sense may have taken some out."""
    for name, mechanism in twin.mechanisms.items():
        known = {*twin.state.joints, *twin.state.bodies} if name in twin.things else ()
        yield from ((name, mechanism, part) for part in mechanism.parts if part.name in known)


def reading(
    twin: Twin, mechanism: Mechanism, part: MovingPart, views: Sequence[View], expected: float
) -> JointReading:
    """Where the views show a part along its chosen joint, whose travel may be longer than is thought."""
    own = tracker(twin, mechanism, part, part.joint, views)
    if part.joint.role is not PartRole.KNOB:
        return own.read(expected, 0, _farthest(part.joint))
    around = own.read(expected, expected - np.pi, expected + np.pi)
    near = own.read(expected, expected - PLAY_RAD, expected + PLAY_RAD)
    fits = (
        near.shown - near.empty > (around.shown - around.empty) / 2 and abs(near.value - expected) < PLAY_RAD
    )
    return replace(near, distinct=around.distinct) if fits else around


def _farthest(joint: JointHypothesis) -> float:
    """That it can go, by its shape."""
    if joint.panel is None or joint.hollow is None:
        return 2 * joint.range[1]
    along = np.abs(joint.axis) @ np.ptp(np.vstack([joint.panel, joint.hollow]), axis=0)
    return WIDEST_RAD if joint.kind is JointKind.HINGE else 1.1 * float(along)


def believed(situation: Situation, mechanism: Mechanism, part: MovingPart) -> PartBelief:
    belief = PartBelief(part, np.array([each.log_prior for each in part.hypotheses]))
    for executed in (each for each in situation.history if _tries(each, part.name)):
        if belief.moved and belief.part.joint.kind is JointKind.LOOSE:
            break
        key = (executed.motion, belief.attempts, mechanism.model_dump_json(), part.name)
        update = _Attempt(situation, executed, mechanism, belief).updated
        belief = situation.record.memo.recall(PartBelief, key, update, 32)
    return belief


def _tries(executed: Executed, part: str) -> bool:
    chunk = executed.chunk
    mine = any(own.name == part for _, _, own in parts_of(executed.twin))
    on_purpose = chunk.purpose is not None and (
        chunk.purpose.aim is Aim.PROBE or chunk.purpose.skill == "open"
    )
    expected = any(isinstance(each, Joint) and each.joint == part for each in chunk.expect)
    return (
        mine
        and part in chunk.declared
        and (expected or (on_purpose and part in chunk.may_touch + chunk.moves))
    )


@dataclass(frozen=True, eq=False)
class _Attempt:
    situation: Situation
    executed: Executed
    mechanism: Mechanism
    before: PartBelief

    @cached_property
    def tried(self) -> JointHypothesis:
        """The joint of the twin in which it ran."""
        twin = self.executed.twin
        part = next(own for _, _, own in parts_of(twin) if own.name == self.before.part.name)
        return as_compiled(World(twin), part)

    @property
    def start(self) -> float:
        return self.executed.twin.state.joints.get(self.before.part.name, 0.0)

    @property
    def probes(self) -> bool:
        return bool(self.executed.chunk.purpose and self.executed.chunk.purpose.aim is Aim.PROBE)

    @cached_property
    def hand(self) -> HandPath:
        frame = boxes.frame_of(self.mechanism) @ boxes.frame_of(self.before.part)
        return hand_path(self.situation, self.executed.motion, frame, self.tried)

    def updated(self) -> PartBelief:
        before, part, executed, hand = self.before, self.before.part, self.executed, self.hand
        returned = self.probes and self.tried.role in PUT_BACK and executed.motion.captures
        views = [*executed.motion.captures, *([] if returned else executed.observation.views)]
        live = np.flatnonzero(before.weights > before.weights.max() - (RULED_OUT if before.moved else np.inf))
        trackers = {
            int(i): tracker(executed.twin, self.mechanism, part, part.hypotheses[i], views) for i in live
        }
        readings = {i: self._read(each) for i, each in trackers.items()}
        gains = np.zeros(len(before.weights))
        for i, seen in readings.items():
            far = abs(seen.value) * articulation.lever(part, part.hypotheses[i]) > MOVED_M
            gains[i] = seen.gain * (far and seen.gain > LEAST_GAIN) * min(max(seen.shown, 0) / LEAST_GAIN, 1)
        weights = before.weights + SEEN_MOVING * gains / max(gains.max(), 3 * LEAST_GAIN)
        weights -= OFF_ITS_WAY * np.clip([self._strayed(each) / SLIP_M - 1 for each in part.hypotheses], 0, 1)
        best = int(live[weights[live].argmax()])
        joint, seen = part.hypotheses[best], readings[best]
        lever = articulation.lever(part, joint)
        same = self._cosines([joint])[0] > ALONG and joint.kind == self.tried.kind
        start = self.start if same or joint.role is PartRole.KNOB else 0.0
        # A hinge that is drawn far off leaves the part nowhere on its way, but it is near where the hand took it.
        led = same and not gains[best] and abs(hand.measured) * lever > 2 * SLIP_M
        guess = replace(seen, value=start + hand.measured) if led else seen
        widest = joint.kind is JointKind.HINGE and abs(guess.value) > max(LEAST_RAD, abs(start))
        if (gains[best] or led) and widest:
            fitted = trackers[best].with_pivot(guess)
            joint, seen = fitted if gains[best] or fitted[1].found else (joint, seen)
        # Where the views cannot tell, the part is taken to have come as far as a hand that kept its hold.
        kept_up = same and (
            abs(hand.measured) > ALONG * abs(hand.told) or abs(hand.measured) * lever > SLIP_M
        )
        there = seen.value if seen.found else start + hand.measured * kept_up
        if joint.role is PartRole.KNOB and self._stayed_behind() and not gains.any():
            there = start
        shifted = abs(there - start) * lever > MOVED_M
        stuck = hand.held and (
            not shifted or (joint.role is PartRole.KNOB and self._no_farther(there, lever))
        )
        slipped = shifted and same and seen.found and self._slipped_at_its_stop(joint, there)
        # A joint that is drawn wrongly pulls the hand sideways. Only a stop holds it straight back.
        halted = shifted and same and joint.role is not PartRole.KNOB and hand.opposed > ALONG
        reached, stuck = there, stuck and not (joint.role is PartRole.KNOB and self._pulled_sideways())
        if same and joint.role is not PartRole.KNOB and hand.told > 0 and executed.motion.contact and start:
            # The retreat has taken the part back from where the hand was stopped.
            reached, stuck = max(there, start + hand.measured), stuck and hand.opposed > ALONG
        if same and seen.found and self._seated(there, lever):
            joint = joint.replace(range=(round(there, 4), joint.range[1]))
        elif slipped or halted or (stuck and (before.moved or start or joint.role is PartRole.KNOB)):
            joint = _stopped(joint, reached, hand.told)
        elif stuck:
            weights = weights - STUCK * (self._cosines(part.hypotheses) * np.sign(hand.told) > ALONG)
            best, there = int(weights.argmax()), 0.0
            joint = part.hypotheses[best]
        # A knob's stops are the same wherever its axis is.
        shared = {"range": joint.range} if joint.role is PartRole.KNOB else {}
        hypotheses = [
            joint if i == best else each.replace(**shared) for i, each in enumerate(part.hypotheses)
        ]
        spoked = joint.role is PartRole.KNOB and part.grips > 1
        return PartBelief(
            part.replace(chosen=best, hypotheses=hypotheses),
            weights,
            start if returned else there,
            before.moved or shifted,
            before.attempts + 1,
            before.lost_count or (spoked and shifted and not self.probes and hand.pried > PRYING_M),
        )

    def _strayed(self, joint: JointHypothesis) -> float:
        """How far the hand went from a joint's path while it had hold, but for sliding along the handle [m]."""
        way, part = self.hand.way, self.before.part
        if not len(way) or joint.panel is None or joint.kind is JointKind.LOOSE:
            return 0.0
        shut = np.linalg.inv(articulation.motions(self.tried, np.array([self.start]))[0]) @ np.r_[way[0], 1]
        path = articulation.motions(joint, np.linspace(0, _farthest(joint), 60))
        offsets = (
            np.vecmat(way[:, None] - (path @ shut)[:, :3], path[:, :3, :3])
            @ boxes.about_z(part.twist)[:3, :3]
        )
        play = np.ptp(part.handle[0], axis=0) * (1, 1, 0)
        return float(np.linalg.norm(offsets - offsets.clip(-play, play), axis=-1).min(1).max())

    def _pulled_sideways(self) -> bool:
        """Whether a hand that went round the axis was halted by a force across its way."""
        radii = np.linalg.norm(np.cross(self.tried.axis, self.hand.way - self.tried.pivot), axis=1)
        return (
            bool(self.executed.motion.contact and radii.max(initial=0) > SLIP_M) and self.hand.opposed < ASKEW
        )

    def _no_farther(self, value: float, lever: float) -> bool:
        """Whether a knob was sent past where it has been, and has not gone there. Letting go may turn it back."""
        way = np.sign(self.hand.told)
        reached = max(way * self.start, 0)
        sent, gone = (way * each - reached for each in (self.start + self.hand.told, value))
        return bool(gone * lever < MOVED_M < sent * lever / 2)

    def _seated(self, value: float, lever: float) -> bool:
        """Whether a front that was never seen shut has met its case, and so lies on it and not in it."""
        sent_past = (value - self.start - self.hand.told) * lever > MOVED_M
        return self.before.part.found_open and self.hand.told < 0 and sent_past and 0 < value * lever < PROUD

    def _slipped_at_its_stop(self, joint: JointHypothesis, value: float) -> bool:
        short = self.start + self.hand.told - value
        drawn = joint.role is PartRole.DRAWER and self.hand.told > 0 and len(self.hand.way) > 0
        return drawn and short > 2 * MOVED_M and value > NEARLY_OUT * joint.range[1]

    def _cosines(self, joints: Sequence[JointHypothesis]) -> Array:
        """Between the way in which each would first move the handle, and the way that was tried."""
        ways = np.array([articulation.tangent(self.before.part, joint) for joint in (self.tried, *joints)])
        ways /= np.linalg.norm(ways, axis=1, keepdims=True) + 1e-9
        return np.asarray(ways[1:] @ ways[0])

    def _came_along(self) -> bool:
        """A bar that stayed behind would have forced the fingers apart. Cameras cannot tell that of a cross."""
        hand, turn = self.hand, min(abs(self.hand.measured), 1.25 * PLAY_RAD)
        firm = len(hand.way) > 0 and turn > 3 * LEAST_RAD and hand.pried < PRYING_M * turn
        return firm and is_bar(np.array(self.before.part.handle[0]))

    def _stayed_behind(self) -> bool:
        """Fingers that turn on a knob which does not are forced apart."""
        return self.hand.pried > 2 * PRYING_M * max(abs(self.hand.measured), 3 * LEAST_RAD)

    def _read(self, tracker: PartTracker) -> JointReading:
        joint, expected = tracker.joint, self.start + self.hand.measured
        if joint.role is PartRole.KNOB and self._came_along():
            return tracker.read(expected, expected - PLAY_RAD / 2, expected + PLAY_RAD / 2)
        if joint.role is PartRole.KNOB:
            # It has gone no farther than the hand was sent, whatever else a wheel's spokes may fit.
            low, high = sorted((self.start, self.start + self.hand.told))
            return tracker.read(expected, low - PLAY_RAD / 2, high + PLAY_RAD / 2)
        near = PROBE_REACH_M / articulation.lever(tracker.part, joint)
        return tracker.read(expected, 0, near if self.probes and not self.start else _farthest(joint))


def _stopped(joint: JointHypothesis, value: float, direction: float) -> JointHypothesis:
    """With a stop at a value. If a knob then could hardly turn either way, the hand was at fault."""
    low, high = joint.range
    if joint.role is not PartRole.KNOB:
        return joint.replace(range=(low, round(value, 4))) if direction > 0 and value > high / 5 else joint
    low, high = (low, round(max(value, 0), 3)) if direction > 0 else (round(min(value, 0), 3), high)
    return joint.replace(range=(low, high) if high - low > LEAST_TRAVEL_RAD else (-np.pi, np.pi))
