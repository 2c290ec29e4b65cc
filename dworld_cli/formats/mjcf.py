"""How every layer opens MJCF: MuJoCo's refusals become bad input, and its warnings stay off the disk."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.parsers import expat

import mujoco

from dworld_cli.formats import limits, urdf
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.storage import files

# Without a handler MuJoCo writes MUJOCO_LOG.TXT into the current folder. Rollouts read data.warning.
mujoco.set_mju_user_warning(logging.getLogger("mujoco").debug)


@contextmanager
def mjcf_errors(source: object) -> Iterator[None]:
    """Report what MuJoCo's parser or compiler refuses as bad input."""
    try:
        yield
    except (ValueError, mujoco.FatalError) as error:
        raise BadInput(f"{source}: {' '.join(str(error).split())}") from error


def _copies(tag: str, attributes: dict[str, str]) -> int:
    """How many bodies or copies an element stands for."""
    counts = attributes.get("count", "1").split() if tag in ("replicate", "flexcomp", "composite") else []
    return math.prod(max(1, int(count)) for count in counts)


def size_checking_parser(visit: Callable[[str, dict[str, str]], None] | None = None) -> expat.XMLParserType:
    """It refuses a model that is past the limits, before MuJoCo takes minutes to expand it."""
    copies, totals = [1], {"bodies": 0, "geoms": 0}

    def start(tag: str, attributes: dict[str, str]) -> None:
        if visit:
            visit(tag, attributes)
        copies.append(copies[-1] * _copies(tag, attributes))
        totals["bodies"] += copies[-1] * (tag in ("body", "flexcomp", "composite"))
        totals["geoms"] += copies[-1] * (tag in ("geom", "site", "replicate"))
        limits.require(len(copies), limits.NESTING, "depth of nesting")
        _require_size(**totals)

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: copies.pop()
    return parser


def _require_size(bodies: int, geoms: int) -> None:
    limits.require(bodies, limits.BODIES, "bodies")
    limits.require(geoms, limits.GEOMS, "geoms and sites")


def load_spec(path: Path) -> mujoco.MjSpec:
    """A user's MJCF or URDF file, with the files that it names. Its fixed bodies keep their names."""
    # MuJoCo picks its reader by the name's ending, and knows only a lower-case .xml.
    name, text = str(path.absolute()).removesuffix(".xml") + ".xml", files.read_text(path)
    with mjcf_errors(path), naming(path):
        text, assets = urdf.for_mujoco(text, path.absolute().parent) if urdf.is_urdf(text) else (text, {})
        # MuJoCo takes some XML that is not well formed, and has the better words for the rest.
        with suppress(expat.ExpatError, ValueError):
            size_checking_parser().Parse(text, True)
        spec = mujoco.MjSpec.from_file(name, include={name: text.encode()}, assets=assets)
        _require_size(len(spec.bodies) - 1, len(spec.geoms) + len(spec.sites))
        # Left to the compiler, these two would also work on whatever is attached later.
        if spec.compiler.discardvisual:
            spec.discard_visual()
        spec.compiler.fusestatic = spec.compiler.discardvisual = False
    return spec
