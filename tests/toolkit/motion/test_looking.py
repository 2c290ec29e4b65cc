"""Bringing a wrist camera to a viewpoint."""

import numpy as np
from stagecraft import BLOCK, table
from true_twins import start_in

from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.motion import looking
from dworld_cli.toolkit.motion.search import Search


def test_a_viewpoint_outside_the_workspace_is_replaced_by_one_inside_that_shows_the_same():
    file = load_robot().file
    box = file.profile.workspace
    narrow = file.profile.replace(workspace=box.replace(high=(box.high[0], 0.1, box.high[2])))
    start = start_in(table(BLOCK), Robot(file.replace(profile=narrow)))
    wanted = Viewpoint(pos=(-0.1, 0.25, 0.3), look_at=(-0.1, 0.2, 0))
    end = looking.look(Search(), start, [wanted], "reconstruct").end
    camera = end.robot.rig.frame(end.robot.posed(end.targets), end.robot.mount("left_wrist"))
    line = np.subtract(wanted.look_at, camera[:3, 3])
    assert camera[:3, 2] @ line / np.linalg.norm(line) > 0.999
