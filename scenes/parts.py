"""What the bundled scenes share: the table, a layout that keeps things apart, and simple objects."""

from collections.abc import Callable, Iterable

import numpy as np

from dworld_cli.formats.errors import BadInput

REACH = 0.22
TABLE_HEIGHT = 0.75
COLOURS = {
    "red": (0.8, 0.12, 0.1),
    "green": (0.12, 0.62, 0.2),
    "blue": (0.12, 0.25, 0.8),
    "yellow": (0.88, 0.8, 0.12),
    "purple": (0.5, 0.18, 0.65),
    "white": (0.9, 0.9, 0.88),
    "grey": (0.55, 0.56, 0.58),
    "black": (0.12, 0.12, 0.13),
}


def numbers(*values: float) -> str:
    return " ".join(f"{value:.5g}" for value in values)


def rgba(colour: Iterable[float], rng: np.random.Generator) -> str:
    return numbers(
        *np.clip(np.array([*colour]) * rng.uniform(0.85, 1.1) + rng.uniform(-0.03, 0.03, 3), 0, 1), 1
    )


def box(low: Iterable[float], high: Iterable[float], attributes: str) -> str:
    """A geom between two corners."""
    first, second = np.array([*low]), np.array([*high])
    return f'<geom type="box" pos="{numbers(*(first + second) / 2)}" size="{numbers(*abs(second - first) / 2)}" {attributes}/>'


class Layout:
    """Draws places on the table, each with a free disc around it."""

    def __init__(
        self, rng: np.random.Generator, suits: Callable[[np.ndarray, float, bool], bool] = lambda *place: True
    ) -> None:
        """`suits` takes a disc's centre and radius, and whether the robot has to work there."""
        self.rng, self.suits = rng, suits
        self._constants = rng.spawn(1)[0]
        self.discs: list[tuple[np.ndarray, float]] = []

    def constant(self, low: float, high: float) -> str:
        """A physical constant, from a stream of its own: one more of them moves nothing on the table."""
        return numbers(self._constants.uniform(low, high))

    def material(self, density: float, friction: float) -> str:
        """The attributes of a geom whose density and friction are within 30 % of these."""
        dense, rough = (self.constant(0.7 * value, 1.3 * value) for value in (density, friction))
        return f'density="{dense}" friction="{rough}"'

    def place(self, radius: float, reach: float = REACH - 0.02, handled: bool = True) -> str:
        """The `pos` and `euler` attributes of a body."""
        for attempt in range(20_000):
            centre = self.rng.uniform(-reach, reach, 2)
            if not self.suits(centre, radius, handled):
                continue
            # Within a short arm's reach there is no farther out, and things move closer together instead.
            apart = max(0.8, min(1, 1.1 - attempt / 20_000))
            if all(np.linalg.norm(centre - other) > apart * (radius + size) for other, size in self.discs):
                self.discs.append((centre, radius))
                return f'pos="{numbers(*centre, 0)}" euler="0 0 {self.rng.uniform(-180, 180):.1f}"'
            # A crowded table gives way slowly.
            reach += 0.0002
        raise BadInput("the bundled scene does not fit within this robot's reach; give --scene FILE.xml")

    def near(self, point: np.ndarray, radius: float, at_least: float = 0.0) -> np.ndarray:
        """The centre of a free disc, about as near to a point as there is room, from `at_least` away."""
        centres = self.rng.uniform(-REACH, REACH, (2000, 2))
        for centre in centres[np.argsort(np.linalg.norm(centres - point, axis=1))]:
            free = all(np.linalg.norm(centre - other) > radius + size for other, size in self.discs)
            if free and np.linalg.norm(centre - point) >= at_least and self.suits(centre, radius, True):
                return centre
        raise BadInput("the bundled scene does not fit within this robot's reach; give --scene FILE.xml")


def block(name: str, colour: str, layout: Layout, side: tuple[float, float] = (0.03, 0.046)) -> str:
    rng = layout.rng
    half = rng.uniform(*side) * rng.uniform(0.92, 1.08, 3) / 2
    return f"""<body name="{name}" {layout.place(0.052)}><freejoint/>
      <geom name="{name}" type="box" size="{numbers(*half)}" pos="0 0 {half[2]:.5g}" rgba="{rgba(COLOURS[colour], rng)}"
            density="{rng.uniform(400, 900):.0f}" friction="{rng.uniform(0.4, 0.9):.2f}"/></body>"""


def clutter(layout: Layout, count: int) -> str:
    """Cans and cartons that no task names."""
    rng, bodies = layout.rng, []
    for i in range(count):
        radius, half = rng.uniform(0.02, 0.032), rng.uniform(0.03, 0.06)
        carton = f'type="box" size="{numbers(radius, 0.7 * radius, half)}"'
        shape = f'type="cylinder" size="{numbers(radius, half)}"' if rng.random() < 0.5 else carton
        colour = rgba(COLOURS[rng.choice(["purple", "white", "grey", "yellow"])], rng)
        bodies.append(f"""<body name="clutter{i}" {layout.place(radius + 0.03, REACH, False)}><freejoint/>
          <geom {shape} pos="0 0 {half:.5g}" {layout.material(500, 0.6)} rgba="{colour}"/></body>""")
    return "\n".join(bodies)


def disturbed(scene: str, body: str, move: np.ndarray) -> str:
    """`move` is the seconds after which the body is moved, its shift, and its turn in degrees."""
    numeric = f'<numeric name="move:{body}" data="{numbers(*move)}"/>'
    return scene.replace("</mujoco>", f"<custom>{numeric}</custom></mujoco>")


def room(rng: np.random.Generator, *bodies: str) -> str:
    wood = rgba((0.62, 0.55, 0.47) if rng.random() < 0.5 else (0.45, 0.47, 0.48), rng)
    friction = rng.spawn(1)[0].uniform(0.15, 0.25)
    return f"""<mujoco>
  <worldbody>
    <light directional="true" pos="0 0 2" dir="{numbers(*rng.uniform(-0.5, 0.5, 2), -1)}"/>
    <geom name="floor" type="plane" size="4 4 0.1" pos="0 0 {-TABLE_HEIGHT}" rgba="0.3 0.3 0.32 1"/>
    <geom name="table" type="box" size="0.62 0.42 0.02" pos="0 0 -0.02" friction="{friction:.3f}" rgba="{wood}"/>
    {"".join(bodies)}
  </worldbody>
</mujoco>"""
