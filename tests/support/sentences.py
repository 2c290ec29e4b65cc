"""Generated tables, as twins, and generated tasks with the steps that they mean.

What a sentence means is worked out here from the generator's own numbers, with none of the package's code.
"""

from dataclasses import dataclass

import numpy as np
from stagecraft import table

from dworld_cli.formats.records.twin import Thing, Twin

COLOURS = {
    "red": "0.85 0.1 0.1", "green": "0.15 0.65 0.2", "blue": "0.1 0.25 0.8", "yellow": "0.95 0.85 0.1",
    "pink": "0.95 0.5 0.7", "white": "0.95 0.95 0.93", "black": "0.06 0.06 0.06",
}  # fmt: skip
NOUNS = {"block": ["block", "cube"], "can": ["can"], "ball": ["ball"], "bowl": ["bowl"], "plate": ["plate"]}
LOOSE = ("block", "can", "ball")


@dataclass(frozen=True)
class Body:
    name: str
    kind: str
    colour: str
    x: float
    y: float
    half: float = 0.018
    z: float = 0.0
    holder: str = ""

    @property
    def mjcf(self):
        h, paint = self.half, f'rgba="{COLOURS[self.colour]} 1"'
        walls = "".join(
            f'<geom type="box" size=".002 {h * 0.42} .02" euler="0 0 {a}" {paint} '
            f'pos="{h * np.cos(np.radians(a))} {h * np.sin(np.radians(a))} .02"/>'
            for a in range(0, 360, 45)
        )
        floor = f'<geom type="cylinder" size="{h} .003" pos="0 0 .003" {paint}/>'
        cavity = f'<site name="{self.name}_in" type="cylinder" size="{h} .017" pos="0 0 .023" group="4"/>'
        geoms = {
            "block": f'<geom type="box" size="{h} {h} {h}" pos="0 0 {h}" density="600" {paint}/>',
            "can": f'<geom type="cylinder" size="{h} {h}" pos="0 0 {h}" density="600" {paint}/>',
            "ball": f'<geom type="sphere" size="{h}" pos="0 0 {h}" {paint}/>',
            "plate": floor,
            "bowl": floor + walls + cavity,
        }[self.kind]
        return f'<body name="{self.name}" pos="{self.x} {self.y} {self.z}"><freejoint/>{geoms}</body>'


def twin_of(*bodies):
    things = {
        b.name: Thing(category=b.kind, colour=b.colour, cavities=[f"{b.name}_in"] * (b.kind == "bowl"))
        for b in bodies
    }
    return Twin(
        mjcf=table(*(body.mjcf for body in bodies)), things=things | {"table": Thing(category="table")}
    )


def scene(rng):
    """A bowl, a plate, perhaps a second bowl, and four to six small things, some of them in or on those."""
    cells = [(x, y) for x in (-0.33, -0.11, 0.11, 0.33) for y in (-0.22, 0.0, 0.22)]
    places = iter(rng.permutation(cells) + rng.uniform(-0.012, 0.012, (12, 2)))
    kinds = ["bowl", "plate", *["bowl"] * rng.integers(2)]
    paints = rng.permutation(list(COLOURS)).tolist()
    bodies = [Body(f"b{i}", kind, paints[i], *next(places), 0.065) for i, kind in enumerate(kinds)]
    vacant = list(bodies)
    for half in rng.permutation(0.011 * 1.2 ** np.arange(6))[: rng.integers(4, 7)]:
        looks = f"b{len(bodies)}", str(rng.choice(LOOSE, p=(0.6, 0.2, 0.2))), paints[rng.integers(3, 7)]
        if vacant and rng.random() < 0.3:
            holder = vacant.pop(rng.integers(len(vacant)))
            bodies.append(Body(*looks, holder.x, holder.y, half, 0.006, holder.name))
        else:
            bodies.append(Body(*looks, *next(places), half))
    return bodies


class Tasks:
    """`draw` gives a sentence and its steps as (skill, body, target), or None for steps if it has no meaning."""

    def __init__(self, rng, bodies):
        self.rng, self.bodies = rng, bodies
        self.small = [body for body in bodies if body.kind in LOOSE]
        self.dishes = [body for body in bodies if body.kind not in LOOSE]

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def dish(self, body):
        alone = sum(other.kind == body.kind for other in self.dishes) == 1
        return f"the {body.kind}" if alone and self.rng.random() < 0.6 else f"the {body.colour} {body.kind}"

    def the(self, body):
        """Words that fit this body and no other, if there are any."""
        noun, anchor = self.one(*NOUNS[body.kind]), self.one(*self.dishes)
        alike = [other for other in self.small if other.kind == body.kind]
        holder = next((dish for dish in self.dishes if dish.name == body.holder), None)

        def best(score, by):
            return [b for b in alike if score(b) > max(map(score, alike)) - by]

        def far(b):
            return np.hypot(b.x - anchor.x, b.y - anchor.y)

        options = {
            f"the {noun}": alike,
            f"the {body.colour} {noun}": [b for b in alike if b.colour == body.colour],
            f"the {self.one('biggest', 'large')} {noun}": best(lambda b: b.half, 1e-4),
            f"the {self.one('smallest', 'little')} {noun}": best(lambda b: -b.half, 1e-4),
            self.one(f"the leftmost {noun}", f"the {noun} on the left"): best(lambda b: -b.x, 0.05),
            self.one(f"the right {noun}", f"the rightmost {noun}"): best(lambda b: b.x, 0.05),
            f"the {noun} {self.one('closest to', 'that is nearest to')} {self.dish(anchor)}": best(
                lambda b: -far(b), 0.03
            ),
            f"the {noun} farthest from {self.dish(anchor)}": best(far, 0.03),
        }
        if holder:
            where = self.one("", "that is ") + ("in" if holder.kind == "bowl" else "on")
            options[f"the {noun} {where} {self.dish(holder)}"] = [body]
        fitting = [words for words, meant in options.items() if meant == [body]]
        return self.one(*fitting) if fitting else None

    def place(self, *moved):
        """Words for a destination, and the skill and target of its steps."""
        dish = self.one(*[d for d in self.dishes if all(body.holder != d.name for body in moved)] or [None])
        if dish is None:
            return None
        if self.rng.random() < 0.35:
            word = self.one("next to", "beside", "to the left of", "right of", "in front of", "behind")
            return f"{word} {self.dish(dish)}", "set_down", dish.name
        if dish.kind == "bowl":
            return f"{self.one('in', 'into', 'inside')} {self.dish(dish)}", "insert", dish.name
        return f"{self.one('on', 'onto', 'on top of')} {self.dish(dish)}", "place", dish.name

    def put(self, words, moved):
        if None in words or not (place := self.place(*moved)):
            return None
        things, (where, skill, target) = " and ".join(words), place
        verb, it = self.one("put", "place", "move", "set"), "it" if len(moved) == 1 else "them"
        picked = (
            f"{self.one('pick up', 'take', 'grab')} {things}{self.one(' and', ', then')} {verb} {it} {where}"
        )
        direct = f"{verb} {'both ' * (len(words) == 2 and self.one(0, 1))}{things} {where}"
        plain = len(moved) == 1 and things.startswith("all")
        return direct if plain else self.one(direct, picked), [(skill, body.name, target) for body in moved]

    def single(self):
        body = self.one(*self.small)
        return self.put([self.the(body)], [body])

    def pair(self):
        moved = [self.small[i] for i in self.rng.permutation(len(self.small))[:2]]
        words = [self.the(body) for body in moved]
        return self.put(words, moved)

    def group(self):
        blocks = [body for body in self.small if body.kind == "block"]
        if len(blocks) < 2:
            return None
        if self.rng.random() < 0.5:
            return self.put([self.one("all the blocks", "all of the cubes", "the blocks")], blocks)
        if words := self.the(spared := self.one(*blocks)):
            but = self.one("except", "apart from", "but")
            return self.put([f"all the blocks {but} {words}"], [b for b in blocks if b is not spared])
        return None

    def lifted(self):
        body = self.one(*self.small)
        holder = next((dish for dish in self.dishes if dish.name == body.holder), None)
        source = holder and f"the {body.kind} {self.one('from', 'out of', 'off')} {self.dish(holder)}"
        words = source or self.the(body)
        return words and (f"{self.one('take', 'lift', 'pick up')} {words}", [("pick", body.name, "")])

    def sequence(self):
        body = self.one(*self.small)
        first, second = self.put([self.the(body)], [body]), self.place(body)
        if not (first and second):
            return None
        return f"{first[0]}, then put it {second[0]}", [*first[1], (second[1], body.name, second[2])]

    def senseless(self):
        body, dish = self.one(*self.small), self.one(*self.dishes)
        words, where = self.the(body), f"{'in' if dish.kind == 'bowl' else 'on'} {self.dish(dish)}"
        alike = [other for other in self.small if other.kind == body.kind]
        absent = self.one(*(c for c in COLOURS if all(other.colour != c for other in alike)))
        elsewhere = all(other.holder != dish.name for other in alike)
        options = [
            f"put the {absent} {body.kind} {where}",
            words and f"put {words} in the {self.one('mug', 'basket', 'bowel', 'toaster')}",
            words and f"{self.one('do not put', 'never put', 'throw', 'ptu')} {words} {where}",
            words
            and f"put {words} {where} {self.one('if it fits', 'or on the table', 'twice', 'upside down')}",
            elsewhere and f"take the {body.kind} out of {self.dish(dish)}",
            len(alike) > 1 and f"put the {body.kind} {where}",
            f"put {len(alike) + 1} {body.kind}s {where}",
            len(alike) != 2 and f"put both {body.kind}s {where}",
        ]
        return self.one(*filter(None, options)), None

    def draw(self):
        kinds = (
            self.single,
            self.single,
            self.pair,
            self.group,
            self.lifted,
            self.sequence,
            *[self.senseless] * 2,
        )
        while not (task := self.one(*kinds)()):
            pass
        return task


def scene_options(twin, folder):
    """The options of an episode whose scene is the twin itself, with their files written to `folder`."""
    twin.save(folder / "twin.json")
    (folder / "scene.xml").write_text(twin.mjcf)
    return (
        "--scene",
        folder / "scene.xml",
        "--twin",
        folder / "twin.json",
        "--truth-out",
        folder / "truth.json",
    )
