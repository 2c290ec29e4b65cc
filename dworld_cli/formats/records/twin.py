"""The twin (M, theta, x) of Sec. 3: MJCF, named parameters and state, with what Sense knows of each body."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from dworld_cli.formats import limits
from dworld_cli.formats.document import Document, Model, Quat, Vec3
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.mechanism import Mechanism
from dworld_cli.formats.storage import files


class Binding(Model):
    """Ties a parameter to one number in the MJCF: field = as written + scale * (value - estimate)."""

    field: str
    """`KIND.NAME.ATTRIBUTE[INDEX]`, such as `geom.bread.size[1]` or `body.bread.mass`."""
    scale: float = 1.0


class Parameter(Model):
    value: float
    estimate: float
    """The value at which the MJCF was written. Revisions change `value` and leave the MJCF alone."""
    unit: str = ""
    range: tuple[float, float]
    reason: str = ""
    """Why the value is uncertain."""
    provenance: Literal["estimated", "prior", "fitted", "library"] = "estimated"
    evidence: str = ""
    """For a fitted or library value, the measurement behind it."""
    bindings: list[Binding] = Field(min_length=1)
    unrevised: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """Set by the harness while no measurement favours `value`: the one before. Chunks must be safe with both."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if not self.range[0] <= self.value <= self.range[1]:
            raise ValueError(f"value {self.value} is outside its range {list(self.range)}")
        return self

    def at(self, value: float) -> Self:
        """With another value, and a range that spans it (Sec. 3, the candidate interval)."""
        value = float(value)
        span = min(self.range[0], value), max(self.range[1], value)
        return self.replace(value=value, range=span, unrevised=None)


class Pose(Model):
    pos: Vec3
    quat: Quat = (1.0, 0.0, 0.0, 0.0)


class State(Model):
    """The scene at rest, by name. Whatever is left out stays as the MJCF has it."""

    bodies: dict[str, Pose] = {}
    """Free bodies, in the world frame."""
    joints: dict[str, float] = {}
    """Hinge [rad] and slide [m] joints."""
    cloths: dict[str, list[Vec3]] = {}
    """Vertices of each flex, in the world frame."""


class Thing(Model):
    """What Sense says of a top-level body or a cloth, for Plan to ground a task's words in."""

    category: str = "object"
    colour: str = ""
    palette: list[Vec3] = []
    """The RGB colours, from 0 to 1, that a label or a pattern has besides those of its geoms."""
    cavities: list[str] = []
    """Box or cylinder sites that fill the empty space of a slot or bowl, from floor to mouth along +z."""
    controls: list[str] = []
    """Box sites around the handles of jointed parts, such as a lever. Pressing increases the joint."""
    shuts: list[str] = Field(default=[], exclude_if=lambda sites: not sites)
    """Of a drawer, door or lid, which has a Thing of its own: the cavities that it closes, as it is written."""
    note: str = ""
    roughness: float = Field(default=0.0, ge=0, le=0.05, exclude_if=lambda metres: not metres)
    """How far its real surface strays from its geoms [m]. Sense allows as much when it looks for it again."""


class Viewpoint(Model):
    """A place from which Sense wants a depth camera to look."""

    pos: Vec3
    look_at: Vec3
    reason: str = ""
    subject: str = ""
    """The thing that it is to show; empty for a part of the table."""


class Twin(Document):
    kind: Literal["twin"] = "twin"
    mjcf: str
    """The scene without the robot."""
    parameters: dict[str, Parameter] = {}
    state: State = State()
    things: dict[str, Thing] = {}
    mechanisms: dict[str, Mechanism] = Field(default={}, exclude_if=lambda known: not known)
    """The built-in Sense's hypotheses about the things that it has given moving parts."""
    viewpoints: list[Viewpoint] = []
    unmodelled: list[str] = []
    """What Sense saw and could give no body."""
    notes: str = ""
    assets: dict[str, Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]] = {}
    """Files that the MJCF names, by hash; each is stored as `assets/HASH` beside the twin."""

    _folder: Path | None = PrivateAttr(None)
    _contents: dict[str, bytes] = PrivateAttr({})

    @property
    def structure(self) -> str:
        """Equal for twins that differ only in their parameters' values and their state."""
        return files.digest(self.mjcf.encode())

    @property
    def values(self) -> dict[str, float]:
        return {name: parameter.value for name, parameter in self.parameters.items()}

    @property
    def unrevised(self) -> dict[str, float]:
        """The earlier values of the parameters that were revised without evidence."""
        return {name: p.unrevised for name, p in self.parameters.items() if p.unrevised is not None}

    @property
    def cavity_owners(self) -> dict[str, str]:
        """The thing that each cavity's site belongs to."""
        return {site: name for name, thing in self.things.items() for site in thing.cavities}

    def with_values(self, values: Mapping[str, float]) -> Self:
        for name in values.keys() - self.parameters.keys():
            raise unknown("parameter", name, self.parameters)
        changed = {name: self.parameters[name].at(value) for name, value in values.items()}
        return self.replace(parameters=self.parameters | changed)

    def with_assets(self, contents: Mapping[str, bytes]) -> Self:
        """With the files that the MJCF names: name as written there -> content."""
        twin = self.replace(assets={name: files.digest(content) for name, content in contents.items()})
        twin._contents = dict(contents)
        return twin

    def asset_contents(self) -> dict[str, bytes]:
        for name in self.assets.keys() - self._contents.keys():
            path = (self._folder or Path()) / "assets" / self.assets[name]
            content = files.read_bytes(path, limits.ASSET_BYTES)
            if files.digest(content) != self.assets[name]:
                raise BadInput(f"{path}: does not match its hash in field assets.{name}")
            self._contents[name] = content
        return {name: self._contents[name] for name in self.assets}

    def located(self, folder: Path) -> Self:
        self._folder = folder
        return self

    def save(self, path: Path) -> None:
        for name, content in self.asset_contents().items():
            if not (stored := path.parent / "assets" / self.assets[name]).exists():
                files.write_bytes(stored, content)
        super().save(path)
