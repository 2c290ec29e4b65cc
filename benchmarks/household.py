"""Whole episodes among scanned objects: a named one goes into or onto a named other.

python benchmarks/household.py SCANS [--first SEED] [--count N] [--unnamed] [--out FOLDER]

SCANS has a folder for each object, with a `model.xml` that holds one free body standing on z = 0.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import quoteattr

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.cores import cores
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin
from dworld_cli.simulator.scenes import judging, parts
from dworld_cli.twin import polytopes
from dworld_cli.twin.world import World

LONGEST_M, WIDEST_GRIP_M, HEAVIEST_KG = 0.35, 0.074, 0.7
LEAST_HOLLOW_M, LEAST_TOP_M = 0.015, 0.045


@dataclass(frozen=True, eq=False)
class Scan:
    path: Path
    body: str
    size: np.ndarray
    """Its least width, its length and its height, as it stands."""
    radius: float
    mass: float
    hollow: float
    """The diameter of what is well below its rim; 0 for a solid."""
    top: float
    """The diameter of what is level with its top."""

    @property
    def name(self) -> str:
        return self.path.parent.name

    @property
    def noun(self) -> str:
        """In the singular: the folder `d_cups` holds one cup."""
        words = " ".join(re.findall(r"[a-z]{2,}", self.name.lower()))
        return re.sub(r"(?<![sr])s$", "", words)


def colliding(model: mujoco.MjModel, body: int) -> np.ndarray:
    return np.flatnonzero((model.geom_bodyid == body) & (model.geom_contype > 0))


def measured(path: Path) -> Scan | None:
    """None for furniture, and for what falls over by itself."""
    spec = mujoco.MjSpec.from_file(str(path))
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(1, 1, 1))
    model = spec.compile()
    if model.njnt != 1 or model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
        return None
    data, body = mujoco.MjData(model), model.jnt_bodyid[0]
    mujoco.mj_step(model, data, 1000)
    points = polytopes.vertices(model, data, colliding(model, body))
    if data.xmat[body, 8] < 0.9 or np.ptp(points, axis=0).max() > LONGEST_M:
        return None
    angles = np.radians(np.arange(180))
    widths = np.ptp(points[:, :2] @ (np.cos(angles), np.sin(angles)), axis=0)
    size = np.array([widths.min(), widths[widths.argmin() - 90], points[:, 2].max()])
    line = np.linspace(-size[1] / 2, size[1] / 2, 41)
    offsets = np.stack(np.meshgrid(line, line, [0.0]), -1).reshape(-1, 3)
    shape = polytopes.Polytopes(model, data, colliding(model, body))
    heights = shape.spans(offsets + data.xipos[body] * (1, 1, 0), np.tile((0, 0, 1.0), (len(offsets), 1)))[
        1
    ].max(0)

    def diameter(cells: np.ndarray) -> float:
        """Of the largest disc of such cells over the centre of mass."""
        return 2 * float(np.linalg.norm(offsets[~cells], axis=1).min(initial=size[1]))

    floor = heights < size[2] - LEAST_HOLLOW_M
    middle = heights[len(heights) // 2]
    hollow = diameter(floor) if 0 < middle < size[2] / 3 else 0.0
    top = 0.0 if hollow else diameter(np.abs(heights - middle) < 0.004)
    radius = float(np.linalg.norm(points[:, :2], axis=1).max())
    return Scan(path, model.body(body).name, size, radius, float(model.body_mass[body]), hollow, top)


def relation(thing: Scan, target: Scan) -> str:
    """ "in" or "on", if a gripper of 80 mm could do that by the sizes alone."""
    if thing.mass > HEAVIEST_KG or not (thing.hollow or thing.size[0] < WIDEST_GRIP_M):
        return ""
    if np.sort(thing.size)[1] + 0.01 < target.hollow and thing.size.max() < 1.6 * target.size[0]:
        return "in"
    steady = target.size[2] < 2 * target.size[0] and thing.size.max() < 2.5 * target.top
    return "on" if target.top > LEAST_TOP_M and steady else ""


def compose(scans: list[Scan], seed: int) -> tuple[str, Scan, str, Scan]:
    """A scene with three to six of them, and which goes in or on which."""
    rng = np.random.default_rng(seed)
    pairs = [(a, relation(a, b), b) for a, b in itertools.permutations(scans, 2) if relation(a, b)]
    if not pairs or len(scans) < 3:
        sys.exit("needs three or more scans, of which one fits in or on another")
    kind = rng.choice(sorted({pair[1] for pair in pairs}))
    pairs = [pair for pair in pairs if pair[1] == kind]
    thing, word, target = pairs[rng.integers(len(pairs))]
    others = [scans[i] for i in rng.permutation(len(scans)) if scans[i] not in (thing, target)]
    chosen, layout = [target, thing, *others[: rng.integers(1, 5)]], parts.Layout(rng)
    assets = "".join(f"<model name={quoteattr(s.name)} file={quoteattr(str(s.path))}/>" for s in chosen)
    frames = (
        f"""<frame {layout.place(s.radius + 0.025)}><attach model={quoteattr(s.name)} body={quoteattr(s.body)}
              prefix={quoteattr(s.name + "/")}/></frame>"""
        for s in chosen
    )
    return (
        parts.room(rng, *frames).replace("<worldbody>", f"<asset>{assets}</asset><worldbody>"),
        thing,
        word,
        target,
    )


def posed(scene: Path, truth: dict | None = None) -> tuple[mujoco.MjModel, mujoco.MjData]:
    model = mujoco.MjModel.from_xml_path(str(scene))
    data = mujoco.MjData(model)
    for name, pose in (truth or {}).items():
        data.joint(model.body(name).jntadr[0]).qpos = (*pose["pos"], *pose["quat"])
    mujoco.mj_forward(model, data)
    return model, data


def truly_done(scene: Path, truth: dict, thing: Scan, word: str, target: Scan) -> bool:
    """With the robot taken away, the thing stays for a second where it is, on nothing but the upright target."""
    model, data = posed(scene, truth)
    own, other = (f"{scan.name}/{scan.body}" for scan in (thing, target))
    before = data.body(own).xipos.copy()
    mujoco.mj_step(model, data, 500)
    rests = (
        judging.touching(model, data, own) == {other} and np.linalg.norm(data.body(own).xipos - before) < 0.02
    )
    ours, theirs = (
        polytopes.vertices(model, data, colliding(model, model.body(n).id))[:, 2] for n in (own, other)
    )
    placed = (
        ours.min() < theirs.max() - 0.015 if word == "in" else ours.min() > theirs.min() + target.size[2] / 2
    )
    return bool(rests and placed and data.body(other).xmat[8] > 0.9)


def dworld(*words: object) -> dict:
    done = subprocess.run(
        [sys.executable, "-m", "dworld_cli", *map(str, words), "--json"], capture_output=True, text=True
    )
    return json.loads(done.stdout) if done.stdout.strip() else {"error": done.stderr[-300:]}


def names(folder: Path, common: list[object], *scans: Scan) -> list[str]:
    """`--name` options, as a user would give them after looking at the first twin."""
    dworld("observe", folder / "first", *common)
    if "error" in dworld("sense", folder / "first"):
        return []
    world, (_, true) = World(Record(folder / "first").current("twin", Twin)), posed(folder / "scene.xml")
    centres = {name: predicates.centre(world, world.posed(), name) for name in world.twin.things}
    options = []
    for scan in scans:
        place = true.body(f"{scan.name}/{scan.body}").xipos
        options += ["--name", f"{scan.noun}={min(centres, key=lambda n: np.linalg.norm(centres[n] - place))}"]
    return options


def episode(scans: list[Scan], seed: int, out: Path, unnamed: bool) -> dict:
    folder = out / str(seed)
    if (result := folder / "result.json").exists():
        return json.loads(result.read_text())
    folder = Path(tempfile.mkdtemp(prefix=f"{seed}-", dir=out)) if folder.exists() else folder
    folder.mkdir(exist_ok=True)
    text, thing, word, target = compose(scans, seed)
    (scene := folder / "scene.xml").write_text(text)
    task = f"put the {thing.noun} {word} the {target.noun}"
    common = ["--task", task, "--scene", scene, "--seed", seed]
    given = [] if unnamed else names(folder, common, thing, target)
    summary = dworld(
        "episode", *common, *given, "--out", folder / "record", "--truth-out", folder / "truth.json"
    )
    truth = json.loads(path.read_text())["bodies"] if (path := folder / "truth.json").exists() else None
    solved = bool(truth) and truly_done(scene, truth, thing, word, target)
    row = {
        "seed": seed,
        "task": task,
        "status": summary.get("status", "error"),
        "reason": summary.get("reason", summary.get("error")),
        "solved": solved,
    }
    result.write_text(json.dumps(row))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scans", type=Path)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument(
        "--unnamed", action="store_true", help="give no --name, and leave it to the recogniser"
    )
    parser.add_argument("--out", type=Path, default=Path("records/household"), help="it resumes there")
    given = parser.parse_args()
    scans = list(filter(None, map(measured, sorted(given.scans.resolve().glob("*/model.xml")))))
    compose(scans, given.first)
    given.out.mkdir(parents=True, exist_ok=True)
    rows = []
    with ThreadPoolExecutor(cores()) as pool:
        seeds = range(given.first, given.first + given.count)
        for row in pool.map(lambda seed: episode(scans, seed, given.out, given.unnamed), seeds):
            rows.append(row)
            why = "" if row["status"] == "success" else f": {row['reason'][:200]}"
            print(
                f"{row['seed']} {row['task']}: {'done' if row['solved'] else 'NOT DONE'}, {row['status']}{why}",
                flush=True,
            )
    claimed = [row["solved"] for row in rows if row["status"] == "success"]
    print(f"{sum(claimed)} of {len(rows)} done and confirmed; {len(claimed) - sum(claimed)} false successes")


if __name__ == "__main__":
    main()
