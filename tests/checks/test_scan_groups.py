"""Trying many bodies' values in one twin gives the intervals of trying each alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from desks import SMALL, studio

from dworld_cli.checks.identification import scan, scan_groups
from dworld_cli.checks.residuals.replay import Replay
from dworld_cli.formats.records.twin import Binding, Parameter, Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.twin.world import World


@pytest.mark.parametrize("seed", range(3))
def test_groups_give_the_same_intervals_from_far_fewer_twins(seed):
    rng = np.random.default_rng(seed)
    places = np.indices((5, 3)).reshape(2, -1).T * 0.16 - (0.32, 0.16) + rng.uniform(-0.04, 0.04, (15, 2))
    blocks = "".join(
        f'<body name="b{i}" pos="{x} {y} 0.025"><freejoint/><geom name="b{i}" type="box" size=".025 .025 .025"/></body>'
        for i, (x, y) in enumerate(places)
    )
    parameters = {
        f"b{i}.size{k}": Parameter(
            value=0.025,
            estimate=0.025,
            unit="m",
            range=(0.02, rng.uniform(0.027, 0.05)),
            bindings=[Binding(field=f"geom.b{i}.size[{k}]")],
        )
        for i in range(15)
        for k in (0, 2)
    }
    table = '<geom type="box" size="0.6 0.4 0.02" pos="0 0 -0.02"/>'
    twin = Twin(mjcf=f"<mujoco><worldbody>{table}{blocks}</worldbody></mujoco>", parameters=parameters)
    truth, built = World(twin), []
    view, _ = studio.photograph(truth.model, truth.posed(), SMALL, studio.looking((0, -0.4, 0.7), (0, 0, 0)))

    def replays(values):
        built.append(values)
        return [Replay(World(twin.with_values(values)), Settings(), [view], None, twin.state)]

    grids = {name: scan.grid(parameter) for name, parameter in parameters.items()}
    with ThreadPoolExecutor(1) as pool:
        grouped = scan_groups.tested_in_groups(replays({}), grids, replays, pool)
    assert len(grouped) > 20 and len(built) < len(grouped)
    found = {name: scan.interval(parameters[name], results) for name, results in grouped.items()}
    assert sum(interval.informative for interval in found.values()) > 5
    for name, interval in found.items():
        alone = {value: replays({name: value})[0].residuals for value in grids[name]}
        entries = {value: {(0, key): entry for key, entry in own.items()} for value, own in alone.items()}
        assert interval == scan.interval(parameters[name], entries)
