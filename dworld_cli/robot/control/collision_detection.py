"""Feeling a contact that the twin did not predict, one control period after it begins."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.dynamics import Dynamics, point_jacobians, servo_gains
from dworld_cli.robot.control.impact import hand_blow
from dworld_cli.robot.control.resting import STILL_RAD, closing_starts, resting_ticks
from dworld_cli.robot.model import PERIOD, Robot

CAP_SHARE, REACTION_TICKS = 0.9, 2.5
"""A declared contact is stopped if it would grow past that share of the force cap before the robot can give way."""
PRELOAD_SHARE = 0.45
"""Of the cap: an unpredicted force that any blow at a guarded pace leaves room for."""
SIGMAS = 4.0
ENCODER_NOISE = 1.5e-4
"""[rad] until the robot's own motion has shown more, or less."""
COARSEST_STEP = 2 * np.pi / 4096
"""[rad] of the encoders in Dynamixel and Feetech servos."""
_LEAST_NOISE = 0.04
"""As a share of that variance. On a heavy arm, the first guess alone would hide a force of 30 N."""
MODEL_ERROR = 0.03
"""The share of a joint's following error in motion that no term explains. A joint that is blocked shows all of it."""
_WRENCH_PRIOR = np.array([30.0, 30.0, 30.0, 4.0, 4.0, 4.0]) ** 2
"""Variances of a contact's force [N] and of its moment about the tool [N m]."""
_LEAST_KEPT = 0.7
"""Of a force, by its estimate. Where the joints feel less of it than this, scaling up would only amplify noise."""
_TERMS, _STATIC = 8, 5
"""How many terms `ServoErrors` has, and the first of those that remain at rest."""
_FORGETTING = np.diag([1e-9] * (_TERMS - 1) + [1e-6])
"""The share of its prior variance that each coefficient gets back in a period."""
_OUTLIER = 2.5
"""In standard deviations."""
_HAND_M = 0.1
"""How much farther from a joint's axis than the tool a contact may be."""
_SLIDING = 0.02
"""[rad/s] past which dry friction has its full size, against the motion."""
_STICKING_TICKS = 2
"""By which the robot may stop, start or reverse sooner or later than its twin."""
_NOISE_RATE = 0.03
_SAG_ERROR = 0.1
"""The share of its weight by which an arm's model may be off. Reported efforts may hold all of it."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the twin says of a stream's contacts, row for row."""

    force: Array
    """(T + 1, arms) the net force on each arm [N]."""
    touching: Array
    """(T + 1, arms) whether the arm or its load is at a body that it may touch, or within the twin's error of it."""
    carrying: Array
    """(T + 1, arms) whether it holds a body, whose weight the twin may have wrong."""


@dataclass(frozen=True, eq=False)
class Collision:
    tick: int
    arm: str
    force: Array
    """(3,) unpredicted, on the arm, in the world frame [N]."""
    torques: Array
    """The same on the arm's joints."""
    variances: Array
    """Of those torques."""


class Load(NamedTuple):
    """A force that cannot be told from noise is 0."""

    whole: float
    """[N]"""
    unpredicted: float
    """Beyond the twin's force there [N]."""
    resists: bool
    """Whether the motors work against it as they go."""
    deflection: Array
    """(joints,) by how much it holds each servo off its target [rad]."""


@dataclass(eq=False)
class ServoErrors:
    """Recursive least squares on how each joint differs from its model in free motion.

    The terms are the command's speed now and a period ago (latency), the joint's speed (damping, gain), its
    inertial torque, its direction (friction), its weight, an offset, and the error in the weight of
    a load. All but the last are learnt over a whole episode.
    """

    mean: Array
    """(joints, terms)"""
    covariance: Array
    """(joints, terms, terms)"""
    noise: Array
    """(joints,) the variance of what the terms leave unexplained, in units of the encoders' share."""

    @classmethod
    def unknown(cls, joints: int) -> Self:
        return cls(np.zeros((joints, _TERMS)), np.tile(np.eye(_TERMS), (joints, 1, 1)), np.ones(joints))

    def packed(self) -> Array:
        return np.c_[self.mean, self.covariance.reshape(len(self.mean), -1), self.noise]

    @classmethod
    def unpacked(cls, rows: Array) -> Self:
        covariance = rows[:, _TERMS:-1].reshape(-1, _TERMS, _TERMS)
        return cls(rows[:, :_TERMS].copy(), covariance.copy(), rows[:, -1].copy())

    def forget_load(self, joints: Array) -> None:
        self.mean[joints, -1] = self.covariance[joints, -1] = self.covariance[joints, :, -1] = 0
        self.covariance[joints, -1, -1] = 1

    def predict(self, terms: Array) -> tuple[Array, Array]:
        """The torque that (joints, terms) explain, and its variance."""
        return np.vecdot(self.mean, terms), np.vecdot(terms, np.matvec(self.covariance, terms))

    def learn(self, terms: Array, errors: Array, jitter: Array, which: Array) -> Array:
        """`errors` are what `predict` left over, and `jitter` is the noise's variance. Returns theirs."""
        spread = np.matvec(self.covariance, terms) * which[:, None]
        variance = np.vecdot(terms, spread) + jitter
        # An error that neither the terms nor noise account for may be the start of a contact.
        weights = 1 / variance / np.maximum(1, errors**2 / variance / _OUTLIER**2) ** 2
        self.mean += spread * (errors * weights)[:, None]
        self.covariance -= spread[:, :, None] * spread[:, None] * weights[:, None, None]
        self.covariance += _FORGETTING
        return np.asarray(variance)

    def learn_noise(
        self, steps: Array, variance: Array, encoders: Array, which: Array, moving: Array
    ) -> None:
        """From the errors' `steps` since the period before, so that a force that builds up does not pass for noise.

        It falls below the first guess only where the encoders' share alone covers those, and only in motion: at
        rest, the coarsest encoder reads the same all the time.
        """
        surprises = np.minimum(steps**2 / 2 / [variance, self.noise * encoders], _OUTLIER**2)
        noise, alone = self.noise * (1 + which * _NOISE_RATE * (surprises - 1))
        self.noise = np.maximum(noise, np.clip(np.where(moving, alone, self.noise), _LEAST_NOISE, 1))


class CollisionDetector:
    """A momentum observer (De Luca and Mattone, 2005): torque that the motion took and the motors did not give.

    The motors' torque is the servo model's for the following error, or else the driver's own `efforts`.
    """

    def __init__(
        self,
        robot: Robot,
        dynamics: Dynamics,
        targets: Array,
        predicted: Array,
        prediction: Prediction,
        settings: Settings,
        errors: ServoErrors | None = None,
        by_efforts: bool = False,
    ) -> None:
        """`targets` and `predicted` are (T + 1, joints). `errors` is what earlier chunks taught, and goes on learning."""
        self._robot, self._prediction, self._settings = robot, prediction, settings
        self.errors = errors or ServoErrors.unknown(len(robot.joints))
        self.errors.forget_load(np.arange(len(robot.joints)))
        self._columns = [np.array(robot.columns(arm)) for arm in robot.arms]
        self._stiffness, self._damping = stiffness, damping = servo_gains(robot)
        self._dynamics, self._resting = dynamics, resting_ticks(robot, targets)
        self._closing = closing_starts(robot, targets)
        joints, sent = _windows(predicted), _windows(targets)
        inertial = self._inertial(joints, np.s_[:])
        self._expected = inertial - self._motors(joints, sent)

        lag, rates, speed = robot.profile.lag_s, np.diff(sent, axis=0) / PERIOD, _speed(joints)
        offset, carrying = stiffness * robot.profile.lead, np.zeros(speed.shape)
        for columns, rows in zip(self._columns, (prediction.carrying & ~prediction.touching).T, strict=True):
            carrying[:, columns] = rows[:, None]
        # Measured efforts owe nothing to a command's latency. Terms for it would only be overfitted in slow motion.
        rates = rates * (not by_efforts)
        # Each is scaled to the torque that it may well be off by.
        self._terms = np.stack(
            [
                *(stiffness * lag / 4 * rates),
                stiffness * lag / 4 * speed,
                inertial / 3,
                offset / 8 * np.tanh(speed / _SLIDING),
                dynamics.weight * (1 if by_efforts else _SAG_ERROR),
                np.broadcast_to(offset, speed.shape),
                offset / 4 * carrying,
            ],
            -1,
        )
        own = np.diagonal(dynamics.inertia, axis1=1, axis2=2)
        self._encoders = ENCODER_NOISE**2 * (6 * (own / PERIOD**2) ** 2 + (damping / PERIOD) ** 2 / 2)
        self._coupling, self._moving = np.zeros(speed.shape), np.abs(speed) > _SLIDING
        for columns in self._columns:
            # A real controller couples its joints, so each is also disturbed by the fastest.
            brisk = np.hypot(speed[:, columns], np.abs(speed[:, columns]).max(1, keepdims=True) / 2)
            self._coupling[:, columns] = (MODEL_ERROR * damping[columns] * brisk) ** 2
        self._stiction = _stiction(speed, robot.model.dof_frictionloss[robot.rig.dofs])
        self._levers, self._jacobians = np.zeros(speed.shape), []
        for columns, tools in zip(self._columns, dynamics.tools.swapaxes(0, 1), strict=True):
            moves = point_jacobians(dynamics.twists[:, :, columns], tools)
            self._jacobians.append(np.concatenate([moves, dynamics.twists[:, 3:, columns]], 1))
            self._levers[:, columns] = np.linalg.norm(moves, axis=1) + _HAND_M
        self._totals = prediction.force[[0, 0]].T.copy()
        """(arms, 2) the whole force in the last two periods of a declared contact."""
        self._left = np.zeros(len(robot.joints))
        self._steps = np.full(len(robot.joints), np.nan)
        """The least by which each reading has changed, which bounds its encoder's step."""
        if not by_efforts:
            self._tare()

    def take_over(self, earlier: "CollisionDetector") -> None:
        """In motion, with all that the detector of the chunk before has learnt and felt."""
        self.errors, self._totals, self._left = earlier.errors, earlier._totals, earlier._left
        self._steps = earlier._steps

    def _tare(self) -> None:
        """The robot rests before a chunk, which tells an offset from friction."""
        free = np.zeros(len(self._left), bool)
        for columns, touching in zip(self._columns, self._prediction.touching[0], strict=True):
            free[columns] = not touching
        errors = self._expected[0] - self.errors.predict(self._terms[0])[0]
        self.errors.learn(self._terms[0], errors, self._jitter(0), free)

    def update(
        self, tick: int, joints: Array, sent: Array, efforts: Array | None = None, mistimed_s: float = 0.0
    ) -> Collision | None:
        """Take in the (3, joints) last rows measured, sent, and of efforts if they are to be gone by.

        `mistimed_s` is how far their spacing may be from one period.
        """
        changes = np.minimum(np.abs(joints[2] - joints[1]), COARSEST_STEP)
        self._steps = np.fmin(self._steps, np.where(changes > 1e-9, changes, np.nan))
        jitter = self._jitter(tick, (mistimed_s * _speed(joints) / ENCODER_NOISE) ** 2)
        motors = self._motors(joints, sent) if efforts is None else _averaged(efforts)
        known, variances = self.errors.predict(self._terms[tick])
        errors = self._inertial(joints, tick) - motors - self._expected[tick] - known
        variances = variances + jitter
        felt, cap = self._settings.felt_force, self._settings.contact_force
        free, found = np.zeros(len(errors), bool), []
        for a, columns in enumerate(self._columns):
            gain = self._force_gain(tick, a, variances)
            force = gain @ errors[columns]
            size = max(float(np.linalg.norm(force)), 1e-9)
            shares = (force / size @ gain) ** 2
            doubt = SIGMAS * np.sqrt(shares @ variances[columns])
            if self._prediction.touching[tick, a]:
                self.errors.forget_load(columns)
                expected = gain @ self._expected[tick, columns]
                expected *= self._prediction.force[tick, a] / max(np.linalg.norm(expected), 1e-9)
                allowed = max(CAP_SHARE * cap, np.linalg.norm(expected) + felt / 2)
                # Its prior draws the estimate towards zero, the more so the noisier the torques are.
                kept = force @ gain @ self._jacobians[a][tick, :3].T @ force / size**2
                unbiased = force / max(kept, _LEAST_KEPT)
                total = float(np.linalg.norm(expected + unbiased))
                growth, self._totals[a] = (total - self._totals[a, 0]) / 2, (self._totals[a, 1], total)
                # An arm that is told to stand still drives no force up. The twin's jumps as it settles.
                growth *= np.ptp(sent[:, columns], axis=0).max() > STILL_RAD
                # What the model of the servos gets wrong changes slowly, so it casts no doubt on a sudden rise.
                # Nor does any doubt excuse a force that is near the cap by itself.
                sudden = growth > SIGMAS * np.sqrt(shares @ jitter[columns] / 2)
                evident = sudden or size > doubt or np.linalg.norm(unbiased) > allowed - felt
                struck = evident and total + REACTION_TICKS * max(growth, 0) > allowed
                struck |= evident and size > PRELOAD_SHARE * cap and self._no_room(tick, a, sent, size)
                # A stop would keep a hand from letting go of what loads it.
                struck &= tick > self._resting[a]
            else:
                # Near the joints' axes a contact gives more of a moment than of a force at the tool.
                limits = np.hypot(felt * self._levers[tick, columns], SIGMAS * np.sqrt(variances[columns]))
                struck = size > np.hypot(felt, doubt) or (np.abs(errors[columns]) > limits).any()
                free[columns] = True
            if struck:
                found.append(Collision(tick, self._robot.arms[a], force, errors[columns], variances[columns]))
        if not found:
            variance = self.errors.learn(self._terms[tick], errors, jitter, free)
            self.errors.learn_noise(
                errors - self._left, variance, self._encoders[tick], free, self._moving[tick]
            )
            self._left = errors
        return max(found, key=lambda each: np.linalg.norm(each.force), default=None)

    def _no_room(self, tick: int, a: int, sent: Array, preload: float) -> bool:
        """Whether a stop would now take the force past the cap. Its blow is along the way, and a load that the
        arm slides against is across it. Fingers that close under a load may wedge, and multiply it."""
        if self._closing[tick, a]:
            return True
        velocity = self._jacobians[a][tick, :3] @ _speed(sent)[self._columns[a]]
        blow = hand_blow(self._robot, self._dynamics, tick, self._robot.arms[a], velocity)
        return bool(np.hypot(preload, blow) > self._settings.contact_force)

    def load(self, tick: int, arm: str, joints: Array, sent: Array, efforts: Array | None = None) -> Load:
        """On an arm that rests, or moves steadily, where the stream was at `tick`."""
        a, at_rest = self._robot.arms.index(arm), self._terms[tick] * (np.arange(_TERMS) >= _STATIC)
        known, variances = self.errors.predict(at_rest)
        motors, columns = self._motors(joints, sent) if efforts is None else efforts.mean(0), self._columns[a]
        gain, torques = self._force_gain(tick, a, variances + self._jitter(tick)), (motors + known)[columns]
        deflection = np.zeros(len(motors))
        deflection[columns] = -torques / self._stiffness[columns]
        whole = float(np.linalg.norm(gain @ torques))
        beyond = whole - float(self._prediction.force[tick, a])
        doubt = float(SIGMAS / 2 * np.sqrt(np.sum(gain**2 @ variances[columns])))
        resists = bool(torques @ (sent[2] - sent[1])[columns] > 0)
        return Load(whole * (whole > doubt), beyond * (beyond > doubt), resists, deflection)

    def _jitter(self, tick: int, mistiming: Array | float = 0.0) -> Array:
        """The variance of the torques that no term can explain."""
        noise, encoders, coupling = self.errors.noise, self._encoders[tick], self._coupling[tick]
        steady = (
            np.fmax(noise, self._steps**2 / 12 / ENCODER_NOISE**2) * encoders
            + np.maximum(noise, 1) * coupling
            + self._stiction[tick]
        )
        return np.asarray(steady + mistiming * (encoders + coupling))

    def _inertial(self, joints: Array, rows: int | slice) -> Array:
        return np.matvec(self._dynamics.inertia[rows], (joints[0] - 2 * joints[1] + joints[2]) / PERIOD**2)

    def _motors(self, joints: Array, sent: Array) -> Array:
        return self._stiffness * ((sent[1] + sent[2]) / 2 - _averaged(joints)) - self._damping * _speed(
            joints
        )

    def _force_gain(self, tick: int, a: int, variances: Array) -> Array:
        """(3, the arm's joints): from their torques to the likeliest force on the arm."""
        columns, jacobian = self._columns[a], self._jacobians[a][tick]
        weighted = _WRENCH_PRIOR[:, None] * jacobian
        return np.linalg.solve(jacobian.T @ weighted + np.diag(variances[columns]), weighted[:3].T).T


def _stiction(speed: Array, friction: Array) -> Array:
    """(T + 1, joints) variances: around a standstill, dry friction may be anything up to its size, either way."""
    standing = np.pad(1 - np.abs(np.tanh(speed / _SLIDING)), ((_STICKING_TICKS,) * 2, (0, 0)), "edge")
    around = np.lib.stride_tricks.sliding_window_view(standing, 2 * _STICKING_TICKS + 1, axis=0)
    return np.asarray((friction * around.max(-1)) ** 2)


def _windows(rows: Array) -> Array:
    """(3, T + 1, joints): each row after the two before it. The robot rests before the first."""
    padded = np.vstack([rows[:1], rows[:1], rows])
    return np.stack([padded[:-2], padded[1:-1], padded[2:]])


def _speed(window: Array) -> Array:
    return (window[2] - window[0]) / (2 * PERIOD)


def _averaged(window: Array) -> Array:
    """Over two periods, with the triangular weight that a second difference has."""
    return (window[0] + 4 * window[1] + window[2]) / 6
