"""URDF and MJCF files as other tools leave them."""

import os
import re

import numpy as np
import pytest
import trimesh
from robot_models import ros_package
from running import ROOT, invoked

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.mjcf import load_spec
from dworld_cli.robot.conversion.loading import load_robot

TABLE = '<geom type="box" size="0.6 0.5 0.02" pos="0 0 -0.02"/>'


def foot_widths(path):
    model = load_spec(path).compile()
    own = model.geom_bodyid == model.body("foot").id
    return sorted(np.round(2 * model.geom_aabb[own, 3:].max(1), 4).tolist())


@pytest.mark.parametrize(
    "prefix",
    ["package://bench_arm/", "model://bench_arm/", "$(find bench_arm)/", "../", "file://{}/", "..\\"],
)
@pytest.mark.parametrize("folder", ["bench_arm", "bench_arm-main"])
def test_each_mesh_is_found_and_kept_apart_from_its_namesake(tmp_path, prefix, folder):
    assert foot_widths(ros_package(tmp_path / folder, prefix.format(tmp_path / folder))) == [0.1, 0.12]


@pytest.mark.parametrize(("variable", "below"), [("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")])
def test_a_package_elsewhere_is_found_as_ros_finds_it(tmp_path, monkeypatch, variable, below):
    (tmp_path / "work").mkdir()
    path = ros_package(tmp_path / "ros" / below / "bench_arm").rename(tmp_path / "work/arm.urdf")
    with pytest.raises(BadInput, match=r"link 'foot'.*collision/foot.stl.*ROS_PACKAGE_PATH"):
        load_spec(path)
    monkeypatch.setenv(variable, str(tmp_path / "ros"))
    assert foot_widths(path) == [0.1, 0.12]


def test_another_packages_mesh_is_not_taken_from_this_one(tmp_path):
    path = ros_package(tmp_path / "bench_arm", "package://other/")
    (tmp_path / "bench_arm/package.xml").write_text("<package><name>bench_arm</name></package>")
    with pytest.raises(BadInput, match="cannot find the mesh"):
        load_spec(path)


@pytest.mark.parametrize("suffix", ["dae", "glb", "ply", "obj"])
def test_meshes_of_other_formats_have_their_size(tmp_path, suffix):
    assert foot_widths(ros_package(tmp_path, suffix=suffix)) == [0.1, 0.12]


def test_a_colladas_unit_a_text_stl_and_a_missing_visual(tmp_path):
    path = ros_package(tmp_path / "a", suffix="dae")
    mesh = tmp_path / "a/meshes/visual/foot.dae"
    mesh.write_text(mesh.read_text().replace("</asset>", '<unit name="inch" meter="0.0254"/></asset>', 1))
    assert foot_widths(path) == [round(0.12 * 0.0254, 4), 0.1]
    path = ros_package(tmp_path / "b")
    trimesh.creation.box((0.09, 0.09, 0.04)).export(tmp_path / "b/meshes/collision/foot.stl", "stl_ascii")
    (tmp_path / "b/meshes/visual/foot.stl").unlink()
    assert foot_widths(path) == [0.09]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('upper="2.8"', 'upper="${pi}"', "xacro"),
        ("</robot>", "", "not valid XML"),
        ("stl", "dae", "foot.dae"),
    ],
)
def test_a_bad_urdf_is_named(tmp_path, old, new, message):
    path = ros_package(tmp_path)
    (tmp_path / "meshes/visual/foot.dae").write_text("not a mesh")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(BadInput, match=message):
        load_spec(path)


def test_a_link_without_mass_or_with_an_impossible_inertia_loads(tmp_path):
    inertial = (
        '<inertial><mass value="0.3"/><inertia ixx="1" iyy="1" izz="1" ixy="5" ixz="0" iyz="0"/></inertial>'
    )
    joints = "".join(
        f'<joint name="{b}" type="continuous"><parent link="{a}"/><child link="{b}"/></joint>'
        for a, b in ("ab", "bc")
    )
    links = f'<link name="a"/><link name="b"/><link name="c">{inertial}</link>'
    (tmp_path / "a.urdf").write_text(f'<robot name="r">{links}{joints}</robot>')
    assert load_spec(tmp_path / "a.urdf").compile().body_mass.tolist() == [0, 0, 1e-4, 0.3]


def observed(tmp_path, settings, bodies, code):
    scene = tmp_path / "scene.xml"
    scene.write_text(f"<mujoco><compiler {settings}/><worldbody>{TABLE}{bodies}</worldbody></mujoco>")
    return invoked(
        "observe", tmp_path / "r", "--task", "pick up the block", "--scene", scene, code=code
    ).output


def test_a_scenes_compiler_settings_leave_the_robot_whole(tmp_path):
    assert "observed" in observed(tmp_path, 'fusestatic="true" discardvisual="true"', "", 0)


@pytest.mark.parametrize(
    ("settings", "bodies", "message"),
    [
        ("", "<body/>" * 2001, "bodies: 2,001 is past the limit"),
        ("", '<replicate count="9000000"><body/></replicate>', "past the limit"),
        ('settotalmass="2"', "", "settotalmass"),
    ],
    ids=["bodies", "replicate", "settotalmass"],
)
def test_a_scene_that_cannot_be_used_is_refused(tmp_path, settings, bodies, message):
    assert message in observed(tmp_path, settings, bodies, 2)


def test_a_robot_is_prepared_again_when_a_mesh_of_an_attached_model_changes(tmp_path):
    (tmp_path / "tag/parts").mkdir(parents=True)
    (tmp_path / "tag/tag.xml").write_text(
        '<mujoco><compiler meshdir="parts"/><asset><mesh file="tag.stl"/></asset><worldbody><body name="tag">'
        '<inertial pos="0 0 0" mass="0.01" diaginertia="1e-6 1e-6 1e-6"/><geom type="mesh" mesh="tag"/>'
        "</body></worldbody></mujoco>"
    )
    arm = (ROOT / "examples/arm/arm.xml").read_text()
    arm = arm.replace("<worldbody>", '<asset><model name="t" file="tag/tag.xml"/></asset><worldbody>')
    arm = re.sub(r'(<body name="hand".*?>)', r'\1<attach model="t" body="tag" prefix="t/"/>', arm)
    (tmp_path / "arm.xml").write_text(arm)

    def prepared(width):
        trimesh.creation.box([width] * 3).export(mesh := tmp_path / "tag/parts/tag.stl")
        # MuJoCo's own cache goes by whole seconds.
        os.utime(mesh, (0, 1e9 + 1e4 * width))
        model = load_robot(str(ROOT / "examples/arm/arm.json"), tmp_path / "arm.xml").model
        return 2 * model.geom_aabb[model.geom_bodyid == model.body("robot/t/tag").id, 3:].max()

    assert prepared(0.02) == pytest.approx(2 * prepared(0.01), rel=0.01)
