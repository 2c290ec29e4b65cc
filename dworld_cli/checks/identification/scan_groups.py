"""Group testing for the scan: one candidate twin tries a value for each of many bodies that lie apart.

A twin costs as much to compile and draw as it has bodies, and has as many parameters, so trying them one at a
time grows with the square. A body that lies still and clear of the others shows only in its own entries. Every
other entry must stay quiet; where one does not, the parameters that may have caused it are tried alone.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor

import numpy as np

from dworld_cli.checks.residuals.replay import Replay
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import with_depth
from dworld_cli.formats.records.reports import Residual
from dworld_cli.formats.records.twin import Parameter
from dworld_cli.twin import fields
from dworld_cli.twin.world import World

Entries = dict[tuple[int, str], Residual]
"""By record and name."""
QUIET = 0.25
"""In tolerances. Entries that stay this near to the current twin's cannot exclude a value."""
SMALLEST_GROUP = 3


def tested_in_groups(
    current: list[Replay],
    grids: Mapping[str, Sequence[float]],
    replays_of: Callable[[dict[str, float]], list[Replay]],
    pool: Executor,
) -> dict[str, dict[float, Entries]]:
    """For each parameter that groups can settle, its own body's entries at every value of its grid."""
    world, baseline = current[-1].world, _entries(current)
    if baseline is None:
        return {}
    parameters, moved = (
        world.twin.parameters,
        {world.top_level(b) for replay in current for b in replay.moved()},
    )
    owners = {
        name: body for name in grids if (body := _sole_body(world, parameters[name])) and body not in moved
    }
    near = _neighbours(current[-1], {name: (body, parameters[name]) for name, body in owners.items()})
    subjects = {
        key: world.top_level(name) if (name := key[1].partition(":")[2]) in world.seen_as else ""
        for key in baseline
    }

    def own(entries: Entries, name: str) -> Entries:
        return {key: entry for key, entry in entries.items() if subjects.get(key) == owners[name]}

    def tested(group: dict[str, float]) -> dict[tuple[str, float], Entries]:
        if len(group) < SMALLEST_GROUP:
            return {}
        try:
            entries = _entries(replays_of(group))
        except BadInput:
            entries = None
        loud = {
            subjects[key]
            for key, entry in (entries or {}).items()
            if key in baseline and abs(entry.value - baseline[key].value) > QUIET * baseline[key].tolerance
        }.difference(owners[name] for name in group)
        if entries is None or loud.difference(*(near[owners[name]] for name in group)):
            items = list(group.items())
            return tested(dict(items[::2])) | tested(dict(items[1::2]))
        return {
            (name, value): own(entries, name)
            for name, value in group.items()
            if not loud & near[owners[name]]
        }

    jobs = [(name, value) for name in owners for value in grids[name] if value != parameters[name].value]
    found = {
        job: entries
        for part in pool.map(tested, _packed(jobs, owners, near))
        for job, entries in part.items()
    }
    found |= {(name, parameters[name].value): own(baseline, name) for name in owners}
    return {
        name: {value: found[name, value] for value in grids[name]}
        for name in owners
        if all((name, value) in found for value in grids[name])
    }


def _entries(replays: list[Replay]) -> Entries | None:
    if any(replay.diverged for replay in replays):
        return None
    return {(i, name): entry for i, replay in enumerate(replays) for name, entry in replay.residuals.items()}


def _sole_body(world: World, parameter: Parameter) -> str | None:
    """The one free body that the parameter changes, if that is all."""
    bodies = set()
    for kind, name in (fields.element_of(binding.field) for binding in parameter.bindings):
        if kind == "mesh":
            ids = world.model.geom_bodyid[world.model.geom_dataid == world.model.mesh(name).id]
        elif kind in ("geom", "site", "body"):
            ids = [world.model.body(name).id] if kind == "body" else getattr(world.model, kind)(name).bodyid
        else:
            return None
        bodies |= {world.model.body(root).name for root in world.model.body_rootid[ids]}
    return bodies.pop() if len(bodies) == 1 and bodies <= world.free.keys() else None


def _neighbours(latest: Replay, varied: Mapping[str, tuple[str, Parameter]]) -> dict[str, set[str]]:
    """For each free body, those that it may touch or overlap in a view, by spheres around all its candidates."""
    world, model = latest.world, latest.world.model
    data = world.posed(latest.rollout.qpos[-1] if latest.motion else world.qpos(latest.start))
    growth = dict.fromkeys(world.free, 0.0)
    for body, parameter in varied.values():
        if parameter.unit == "m":
            growth[body] = max(growth[body], *(abs(end - parameter.value) for end in parameter.range))
    names = [name for name in world.free if len(world.geoms_of(name))]
    centres, radii = np.zeros((len(names), 3)), np.zeros(len(names))
    for i, name in enumerate(names):
        places = data.geom_xpos[geoms := world.geoms_of(name)]
        centres[i] = places.mean(0)
        radii[i] = (
            np.max(np.linalg.norm(places - centres[i], axis=1) + model.geom_rbound[geoms]) + growth[name]
        )
    meets = np.linalg.norm(centres[:, None] - centres, axis=-1) < radii[:, None] + radii
    for view in with_depth(latest.views):
        ranges = np.linalg.norm(rays := centres - view.origin, axis=1)
        angles, directions = np.arcsin(np.minimum(radii / ranges, 1)), rays / ranges[:, None]
        corner = np.hypot(view.camera.width / view.camera.fx, view.camera.height / view.camera.fy) / 2
        seen = (
            np.arccos(np.clip(directions @ view.camera_to_world[:3, 2], -1, 1))
            < np.arctan(1.2 * corner) + angles
        )
        meets |= (directions @ directions.T > np.cos(angles[:, None] + angles)) & seen[:, None] & seen
    near = {name: {names[j] for j in np.flatnonzero(row)} for name, row in zip(names, meets, strict=True)}
    return {name: near.get(name, {name}) for name in world.free}


def _packed(
    jobs: list[tuple[str, float]], owners: Mapping[str, str], near: Mapping[str, set[str]]
) -> list[dict[str, float]]:
    """Greedy graph colouring: no group has two values for one body, or for neighbours."""
    groups: list[tuple[dict[str, float], set[str]]] = []
    for name, value in jobs:
        if (group := next((own for own in groups if owners[name] not in own[1]), None)) is None:
            groups.append(group := ({}, set()))
        group[0][name] = value
        group[1].update(near[owners[name]])
    return [values for values, _ in groups]
