"""What the scenes with mechanisms share: cases, handles and joints. A front faces its body's +x."""

import mujoco
import numpy as np

from dworld_cli.formats.errors import BadInput

from . import parts
from .parts import box, numbers

PAINTS = [(0.72, 0.56, 0.36), (0.42, 0.27, 0.15), (0.88, 0.88, 0.85), (0.5, 0.55, 0.62), (0.55, 0.65, 0.5)]
METALS = [(0.12, 0.12, 0.13), (0.7, 0.7, 0.72), (0.75, 0.6, 0.2)]


def paint(layout: parts.Layout, colours: list[tuple[float, float, float]] = PAINTS) -> str:
    colour = parts.rgba(colours[layout.rng.integers(len(colours))], layout.rng)
    return f'rgba="{colour}" {layout.material(500, 0.6)}'


def facing_an_arm(layout: parts.Layout, radius: float, swept: float) -> tuple[str, np.ndarray]:
    """The `pos` and `euler` of a case, and its place. The `swept` metres before its front are kept free."""
    rng = layout.rng
    for _ in range(1000):
        side, turn = rng.choice([-1, 1]), rng.uniform(-0.7, 0.7)
        centre = np.array([-side * rng.uniform(0.08, 0.14), rng.uniform(-0.12, 0.12)])
        ahead = centre + side * (0.7 * radius + swept / 2) * np.array([np.cos(turn), np.sin(turn)])
        if layout.suits(centre, radius, False) and layout.suits(ahead, swept / 2, True):
            layout.discs += [(centre, radius), (ahead, 0.75 * swept)]
            return (
                f'pos="{numbers(*centre, 0)}" euler="0 0 {np.degrees(turn) + 180 * (side < 0):.1f}"',
                centre,
            )
    raise BadInput("the bundled scene does not fit within this robot's reach; give --scene FILE.xml")


def shell(low: np.ndarray, high: np.ndarray, wall: float, mouth: int, look: str) -> str:
    """Five walls between two corners, without the one at the upper end of the axis `mouth`."""
    walls = []
    for axis, end in ((axis, end) for axis in range(3) for end in (0, 1) if (axis, end) != (mouth, 1)):
        corners = np.array([low, high])
        corners[1 - end, axis] = corners[end, axis] + wall * (1 - 2 * end)
        walls.append(box(corners[0], corners[1], look))
    return "".join(walls)


def handle(layout: parts.Layout, foot: np.ndarray, outward: int, along: int, longest: float) -> str:
    """A knob, a bar on two posts or a tab, which stands on `foot` and out along the axis `outward`."""
    rng, look = layout.rng, paint(layout, METALS)
    out, way, stand = np.eye(3)[outward], np.eye(3)[along], rng.uniform(0.028, 0.04)
    across = 1 - out - way

    def rod(start: np.ndarray, end: np.ndarray, radius: float) -> str:
        return f'<geom type="cylinder" size="{radius:.4g}" fromto="{numbers(*start, *end)}" {look}/>'

    kind, half = rng.choice(["knob", "ball", "rod", "bar", "tab"]), rng.uniform(0.3, 0.5) * longest
    if kind == "knob":
        head = rod(foot + out * (stand - 0.016), foot + out * stand, rng.uniform(0.01, 0.016))
        return head + rod(foot, foot + out * (stand - 0.016), 0.006)
    if kind == "ball":
        radius = rng.uniform(0.011, 0.014)
        middle = foot + out * (stand - radius)
        return f'<geom size="{radius:.4g}" pos="{numbers(*middle)}" {look}/>' + rod(foot, middle, 0.005)
    thick = rng.uniform(0.005, 0.008)
    if kind == "tab":
        reach = way * half / 1.5 + across * thick
        return box(foot - reach, foot + reach + out * stand, look)
    middle = foot + out * (stand - thick)
    posts = "".join(rod(foot + way * end * half, middle + way * end * half, 0.004) for end in (-0.8, 0.8))
    reach = way * half + (out + across) * thick
    bar = rod(middle - way * half, middle + way * half, thick)
    return posts + (bar if kind == "rod" else box(middle - reach, middle + reach, look))


def joint(
    layout: parts.Layout, name: str, kind: str, axis: str, limits: tuple[float, float], friction: float, pos: str = "0 0 0"
) -> str:  # fmt: skip
    """`limits` are in metres or degrees, and the dry friction is within half of `friction` [N or N m]."""
    dry, damping = (layout.constant(0.5 * value, 1.5 * value) for value in (friction, 1.5 * friction))
    return f"""<joint name="{name}" type="{kind}" axis="{axis}" pos="{pos}" range="{numbers(*limits)}" damping="{damping}"
      frictionloss="{dry}" armature="0.002" solimpfriction="0.998 0.9995 0.001" solreflimit="0.01 1"/>"""


def within(model: mujoco.MjModel, data: mujoco.MjData, geom: str, site: str) -> bool:
    """Whether a geom's centre is in a box site."""
    frame = data.site(site)
    local = (data.geom(geom).xpos - frame.xpos) @ frame.xmat.reshape(3, 3)
    return bool(np.all(np.abs(local) < model.site(site).size))


def space(name: str, low: np.ndarray, high: np.ndarray) -> str:
    place = f'pos="{numbers(*(low + high) / 2)}" size="{numbers(*(high - low) / 2)}"'
    return f'<site name="{name}" type="box" {place} group="4"/>'
