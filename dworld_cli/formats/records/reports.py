"""What the harness found. Entries of residuals are named `SIGNAL:SUBJECT`, such as `depth:bread`."""

from typing import Literal

from pydantic import Field

from dworld_cli.formats.document import Document, Model, Vec3
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Pose


class Residual(Model):
    """In metres, except for closure."""

    value: float
    tolerance: float

    @property
    def excess(self) -> float:
        """In tolerances: above 1, the twin and the measurement disagree."""
        return self.value / self.tolerance


Residuals = dict[str, Residual]


def amount(entry: str, value: float) -> str:
    return f"{value:.3f}" if entry.startswith("closure:") else f"{value * 1e3:.1f} mm"


class Outcome(Model):
    predicate: Predicate
    margin: float
    """Positive exactly when the predicate holds."""


class BodyReport(Model):
    size: Vec3
    """Of its bounding box [m]."""
    depth_residual: float | None
    """[m]; null if no depth camera sees it."""


class Physics(Document):
    """What a draft twin implies before anything runs (Sec. 4.1). It informs and does not veto."""

    kind: Literal["physics"] = "physics"
    problems: list[str]
    bodies: dict[str, BodyReport]


class Ruling(Model):
    field: str
    old: float | Pose
    new: float | Pose
    replayed: bool
    """False for a correction that only synchronises the state."""
    accepted: bool
    objections: list[str] = []


class Effect(Model):
    """What the accepted changes do to the residuals of an earlier chunk. It vetoes nothing."""

    chunk: str
    before: Residuals
    after: Residuals


class Acceptance(Document):
    """Eq. 2 on the latest record."""

    kind: Literal["acceptance"] = "acceptance"
    changes: list[Ruling]
    before: Residuals
    after: Residuals
    """With the accepted changes."""
    earlier: list[Effect] = []
    inputs: dict[str, str] = {}

    def most_changed(self, least: float) -> list[str]:
        """The entries that change by more than `least` tolerances, the largest change first."""
        shifts = {
            name: abs(old.value - self.after[name].value) / old.tolerance
            for name, old in self.before.items()
            if name in self.after
        }
        return sorted((name for name in shifts if shifts[name] > least), key=lambda name: -shifts[name])


class Refusal(Model):
    check: str
    message: str
    action: int | None = None
    """Counted from 0."""
    bodies: list[str] = []
    margin: float | None = None
    """How far the check is from passing, in its own unit; negative."""
    point: Vec3 | None = None
    """Where the robot would first meet measured points or a keep-out."""

    def __str__(self) -> str:
        return f"{self.check}{'' if self.action is None else f' at action {self.action}'}: {self.message}"


class Corners(Model):
    """Proposition 3, on the box around the sampled twins. It applies only if every corner was tested."""

    box: dict[str, tuple[float, float]]
    count: int
    tested: int
    margins: list[Outcome]
    """Each expectation's least over the tested corners."""
    hold: bool


class Belief(Document):
    """Sampled twins, drawn for a decision so that the gate has only to try its chunk in them."""

    kind: Literal["belief"] = "belief"
    drawn_for: str
    """A hash of the observation, the twin, the parameters that vary and the count."""
    members: list[dict[str, float]]
    centre: dict[str, float]
    missed: dict[int, float]
    """Empty if they agree with every record; else by how many tolerances the closest misses these entries."""
    evaluations: int


class Outlook(Model):
    """A chunk in the other twins of the belief. It informs and does not veto."""

    twins: int
    consistent: bool
    """False if none that was tried agrees with every measurement, so that these are only the closest."""
    confidence: float
    """The share of them in which the chunk meets its expectations."""
    corners: Corners | None


class Verdict(Document):
    kind: Literal["verdict"] = "verdict"
    passed: bool
    refusals: list[Refusal]
    expectations: list[Outcome] = []
    moved: list[str] = []
    """The bodies that the rollout displaces."""
    touched: list[str] = []
    """Those that the robot touches in it."""
    motion_s: float = 0.0
    slowed_s: float = Field(default=0.0, exclude_if=lambda seconds: not seconds)
    """The part of that time which is owed to unknown space."""
    outlook: Outlook | None = None
    inputs: dict[str, str] = {}


class Resistance(Model):
    """The first action at which an arm fell behind its free motion (App. C); null if it never did."""

    measured: int | None
    predicted: int | None


class Execution(Document):
    kind: Literal["execution"] = "execution"
    stopped: str
    """Why the chunk did not run in full; empty if it did."""
    alerts: list[str]
    residuals: Residuals
    resistance: dict[str, Resistance]
    expectations: list[Outcome]
    """Those that the robot's own measurements decide."""
    advanced_along: Literal["prediction", "measurement"]
    discrepancies: list[str]
    """The continuation checks that failed. With none, a listed chunk may follow."""
    inputs: dict[str, str] = {}


class Interval(Model):
    value: float
    unit: str
    range: tuple[float, float]
    interval: tuple[float, float]
    consistent: list[float]
    """The tested values that satisfy Eq. 3."""
    tested: list[float]
    informative: bool
    """False when no tested value passes, or all do."""


class Scan(Document):
    kind: Literal["scan"] = "scan"
    parameters: dict[str, Interval]
    chunks: int


Identifiability = Literal["identified", "only in combination", "not identified"]
Ending = Literal["consistent", "widened", "reconstruct"]


class Marginal(Model):
    value: float
    unit: str
    range: tuple[float, float]
    interval: tuple[float, float]
    """Spans the joint set along this parameter."""
    verdict: Identifiability
    mattered: bool = False
    """Whether the motion depended on it: by over two tolerances, from one end of its range to the other."""


class JointScan(Document):
    """The joint consistency set of Eq. 6."""

    kind: Literal["joint_scan"] = "joint_scan"
    outcome: Ending
    """`widened`: empty within the ranges, not within wider ones. `reconstruct`: empty within those too."""
    parameters: dict[str, Marginal]
    twins: list[dict[str, float]]
    """The values of the sampled twins that agree with every record."""
    unexplained: list[str] = []
    """What the closest twin still gets wrong, if the set is empty. The rest then allows for these misses."""
    set_aside: list[str] = []
    """The chunks that no values explain and after which a body was found elsewhere, so they are no evidence."""
    evaluations: int
    chunks: int
