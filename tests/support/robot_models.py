"""Robot models of the kinds that users bring: a ROS package, and an arm with a linkage gripper."""

import numpy as np
import trimesh
from running import ROOT

CHAIN = [
    ("yaw", "0 0 1", 0.05, 0.06, 2.8),
    ("lift", "0 1 0", 0.08, 0.26, 1.9),
    ("bend", "0 1 0", 0.27, 0.21, 2.5),
    ("tilt", "0 1 0", 0.23, 0.05, 2.0),
    ("spin", "0 0 1", 0.06, 0.0, 2.8),
]
"""Each joint's name, axis, height over the last, length of link, and range."""


def link(name, geometry, z, y=0.0, visual=""):
    origin = f'<origin xyz="0 {y} {z}"/>'
    return f"""<link name="{name}"><visual>{origin}<geometry>{visual or geometry}</geometry></visual>
      <collision>{origin}<geometry>{geometry}</geometry></collision></link>"""


def joint(name, kind, parent, child, z, more=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}<origin xyz="0 0 {z}"/>{more}</joint>'


def ros_package(folder, prefix="package://bench_arm/", suffix="stl"):
    """Its URDF's path. The foot is drawn 0.12 m wide, and collides as 0.1 m under the same file name."""
    for kind, width in ("visual", 0.12), ("collision", 0.1):
        (folder / "meshes" / kind).mkdir(parents=True)
        trimesh.creation.box((width, width, 0.04)).export(folder / f"meshes/{kind}/foot.{suffix}")
    collision, visual = (
        f'<mesh filename="{prefix}meshes/{k}/foot.{suffix}"/>' for k in ("collision", "visual")
    )
    parts, parent = [link("foot", collision, 0.02, visual=visual)], "foot"
    for name, axis, z, length, limit in CHAIN:
        shape = f'<cylinder radius="0.02" length="{length}"/>' if length else '<box size="0.03 0.09 0.02"/>'
        more = f'<axis xyz="{axis}"/><limit lower="{-limit}" upper="{limit}" effort="25" velocity="1.5"/>'
        parts += [
            link(f"{name}_link", shape, length / 2 or 0.01),
            joint(name, "revolute", parent, f"{name}_link", z, more),
        ]
        parent = f"{name}_link"
    for name, side, mimic in ("near", 1, ""), ("far", -1, '<mimic joint="near"/>'):
        more = f'<axis xyz="0 {side} 0"/><limit lower="0" upper="0.036" effort="30" velocity="0.1"/>{mimic}'
        parts += [link(f"{name}_finger", '<box size="0.016 0.008 0.06"/>', 0.03, 0.004 * side)]
        parts += [
            joint(name, "prismatic", parent, f"{name}_finger", 0.021, more + '<dynamics friction="12"/>')
        ]
    parts += ['<link name="tcp"/>', joint("tcp_mount", "fixed", parent, "tcp", 0.072), '<drake:note a="b"/>']
    (path := folder / "urdf/bench_arm.urdf").parent.mkdir()
    path.write_text(f'<?xml version="1.0"?>\n<!-- <mujoco> -->\n<robot name="bench">{"".join(parts)}</robot>')
    return path


def linkage_arm(turn=0.0, facing=0.0, height=0.0):
    """The example arm with two four-bar fingers, each joint with 1 N m of friction. Its gap is 0.0769 m.

    The gripper is turned about its own axis, and the whole arm about the vertical [degrees].
    """
    fingers, ties = "", '<joint joint1="crank1" joint2="crank-1"/>'
    for side in 1, -1:
        bar = f'<geom size="0.003" fromto="0 0 0 0 {side * 0.05 * np.sin(0.85)} {0.05 * np.cos(0.85)}"/>'
        tip, hinge = bar.split('"')[3][6:], 'frictionloss="1" damping="0.01" armature="0.001" range="0 50"'
        fingers += f"""<body name="crank{side}" pos="0 {side * 0.022} 0.02">{bar}
          <joint name="crank{side}" axis="{side} 0 0" {hinge}/>
          <body name="finger{side}" pos="{tip}"><joint name="finger{side}" axis="{-side} 0 0" {hinge}/>
            <geom type="box" size="0.008 0.004 0.025" pos="0 {side * -0.0171} 0.035"/></body></body>
          <body name="strut{side}" pos="0 {side * 0.008} 0.03">{bar}
            <joint name="strut{side}" axis="{side} 0 0" {hinge}/></body>"""
        ties += f'<connect body1="strut{side}" body2="finger{side}" anchor="{tip}"/>'
    text = (ROOT / "examples/arm/arm.xml").read_text()
    start, end = (
        text.index('<body name="left_finger"'),
        text.index("</body>", text.index('name="right_finger"')),
    )
    text = f'{text[:start]}<frame euler="0 0 {turn}">{fingers}</frame>{text[end + len("</body>") :]}'
    text = text.replace(
        text[text.index("<tendon>") : text.index("<actuator>")], f"<equality>{ties}</equality>"
    )
    text = text.replace('<body name="foot">', f'<body name="foot" pos="0 0 {height}" euler="0 0 {facing}">')
    return text.replace('<motor tendon="cable"/>', '<position joint="crank1" kp="100"/>')
