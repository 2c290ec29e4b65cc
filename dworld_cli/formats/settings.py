"""Tolerances and budgets. The first block is the paper's Table 2; an episode records them all."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, ValidationError, ValidationInfo

from dworld_cli.formats.document import M, Model, Positive, Share, explain
from dworld_cli.formats.errors import BadInput, unknown


class Settings(Model):
    max_step_m: Positive = 0.05
    """Farthest an end effector may move in one action."""
    max_step_rad: Positive = 0.35
    """Farthest it may turn in one action."""
    alert_m: Positive = 0.03
    """End-effector deviation at which the monitor raises an alert."""
    alert_closure: Positive = 0.5
    """Closure deviation at which the monitor raises an alert."""
    stop_m: Positive = 0.10
    """End-effector deviation at which the monitor stops the robot."""
    depth_relative: Positive = 0.02
    """The depth tolerance at distance z is max(depth_relative * z, kappa * z^2)."""
    position_m: Positive = 0.0066
    """Position tolerance in free motion, unless the robot's calibration measured its own."""
    closure: Positive = 0.02
    """Closure tolerance."""
    closure_resolution: Positive = 0.001
    """Closures are reported in steps of this."""
    held_closure: Positive = 0.02
    """Closure deficit that means something holds the fingers open."""
    moved_m: Positive = 0.01
    """Simulated displacement that marks a body as moved."""
    continuation_rad: Positive = 0.035
    """Orientation tolerance for running a listed chunk."""
    rollouts: PositiveInt = 10
    """Candidate rollouts for each chunk that Plan searches for."""
    questions: NonNegativeInt = 5
    """Questions from Plan to Sense in one round."""
    sub_agents: NonNegativeInt = 4
    """Sub-agents in one reconstruction."""
    max_actions: PositiveInt = 300
    """Actions in one chunk."""
    repairs: NonNegativeInt = 2
    """Planning calls that may follow a refusal in one round."""

    silhouette_m: Positive = 0.004
    """Tolerance of the silhouette residual, as a sideways shift."""
    unexplained_m: Positive = 0.012
    """Distance from every surface of the twin at which a measured point counts as unexplained."""
    clearance_m: Positive = 0.01
    """How far the robot and its load must stay from unexplained points."""
    self_clearance_m: Positive | None = 0.003
    """How far the robot must stay from itself, where four or more joints lie between two links."""
    contact_speed: Positive = 0.15
    """Cap on the speed at which the robot may meet anything [m/s]."""
    contact_force: Positive = 40.0
    """Cap on the net contact force on an arm [N]."""
    force_margin: Share = 0.1
    """Share of that cap which a prediction must leave unused, as real servos may be stiffer than the twin's."""
    fall_m: Positive | None = 0.03
    """Farthest that a body may fall, unless it goes into a cavity or the task asks for it."""
    arm_stiffness: Positive | None = 10_000.0
    """The most force that a metre of overlap in a soft twin is taken to hide [N/m]."""
    evidence: Positive | None = 0.25
    """Least gain in fit, in squared tolerances, for which the gate relies on a revision."""
    felt_force: Positive = 6.0
    """Unpredicted force at which the monitor stops an arm that should be touching nothing [N]."""
    unseen_slowdown: Annotated[float, Field(ge=1, le=20)] = 20.0
    """By how many times a motion into unknown space is slowed at most, for a blow to stay under the force cap."""
    max_rounds: PositiveInt = 40
    """Rounds after which the episode stops."""
    max_reconstructions: PositiveInt = 10
    """Reconstructions after which the episode stops."""

    library: Literal["latest"] | NonNegativeInt = "latest"
    """The version of the library that the episode starts from; 0 is the empty one."""
    feedback: Literal["revision", "reconstruction", "none"] = "revision"
    """After a mismatch: Plan may revise, or Sense rewrites the twin, or the first plan runs to its end."""
    probing: bool = True
    """Whether Plan probes where Proposition 2 says that it pays."""
    sampled_twins: NonNegativeInt = 4
    """Twins of the belief in which the gate also tries a chunk, for its report."""
    planning_cost_s: Positive = 270.0
    """What a planning call is taken to cost, in Proposition 2 and in the benchmark's modelled time."""
    reconstruction_cost_s: Positive = 1200.0
    """The same for a twin from Sense."""
    revision_cost_s: Positive = 5.0
    """What Proposition 2 takes a replay-checked revision to cost."""
    failure_cost_s: Positive = 1740.0
    """What it takes a failed chunk to cost: by default a reconstruction and two planning calls."""

    recogniser: Annotated[str, Field(min_length=1)] = "auto"
    """A SigLIP model's name on the hub or its folder, which then names every body; `off`; or `auto`, the
    default model for the nouns that geometry cannot decide, if the extra `vision` is installed."""
    coding_agents: Literal["fallback", "always"] = "fallback"
    """With one model in both roles: whether it writes code only once the built-in agents have failed."""

    max_tokens: PositiveInt = 2_000_000
    """Model tokens after which the episode stops."""
    max_cost_usd: Positive = 10.0
    """Model cost after which the episode stops."""
    max_model_s: Positive = 3600.0
    """Time spent in model-driven agents after which the episode stops."""
    max_requests: PositiveInt = 40
    """Model requests in one call of an agent."""
    request_timeout_s: Positive = 300.0
    """Time allowed for one model request."""
    request_retries: NonNegativeInt = 4
    """Retries of a model request after a rate limit, a server error or a time-out."""
    context_tokens: PositiveInt = 150_000
    """Size of a conversation at which its agent starts afresh from its notes."""
    command_timeout_s: Positive = 120.0
    """Time allowed for one command in the sandbox."""
    plan_ahead: bool = False
    """Let a model's Plan start on the built-in draft while a model's Sense reconstructs (App. F)."""

    @property
    def planned_force(self) -> float:
        """The most with which an arm may push in a twin [N]."""
        return round(self.contact_force * (1 - self.force_margin), 6)

    @property
    def carried_off_m(self) -> float:
        """A correction this large means that the body was somewhere else, not that it was drawn a little off."""
        return 2 * self.moved_m


WHEN_ABSENT: dict[str, object] = {
    "recogniser": "off",
    "coding_agents": "always",
    "force_margin": 0.0,
    "fall_m": None,
    "self_clearance_m": None,
    "arm_stiffness": None,
    "evidence": None,
    "unseen_slowdown": 1.0,
}
"""For each setting of a check that is newer than release 0.1, the value that turns it off. A file lists
every setting that its writer had, so one that it lacks is of a check that did not run."""


def _as_written(settings: Settings, info: ValidationInfo) -> Settings:
    absent = WHEN_ABSENT.keys() - settings.model_fields_set if info.mode == "json" else ()
    return settings.replace(**{name: WHEN_ABSENT[name] for name in absent})


StoredSettings = Annotated[Settings, AfterValidator(_as_written)]
"""Settings in a file, which is judged by the rules that it was written under."""


def parse_settings(assignments: list[str]) -> Settings:
    return parse_assignments(Settings, assignments, "setting", "--set")


def parse_assignments(kind: type[M], assignments: list[str], what: str, option: str) -> M:
    """From `NAME=VALUE` texts."""
    values = {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in assignments)}
    for name in values.keys() - kind.model_fields.keys():
        raise unknown(what, name, kind.model_fields)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise BadInput(f"{option}: {explain(error)}") from error
