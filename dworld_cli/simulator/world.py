"""The simulated robot as a driver. It returns only what hardware could, and checkpoints itself."""

import json
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Document, mujoco_version
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.robot import DepthCorrection, Encoder, LinkPose, RobotFile
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.folders import holding
from dworld_cli.formats.storage.home import home
from dworld_cli.robot.model import PERIOD, Rig, Robot
from dworld_cli.robot.wire.driver import DriverError, Frame
from dworld_cli.simulator import building, disturbances, reaching, unit
from dworld_cli.simulator.imaging.cameras import Cameras, Exposure
from dworld_cli.simulator.properties import axes, properties
from dworld_cli.simulator.sensors import PlainExposure
from dworld_cli.simulator.true_forces import ForceLog, Touch

ENCODER_RAD, ENCODER_M = 2 * np.pi / 16384, 2e-5
SETTLING_S = 0.6
HANDOVER_S = 30.0
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Secrets(Document):
    """What the agents must never learn."""

    kind: Literal["world"] = "world"
    scene: str
    seed: int
    robot: RobotFile
    mounts: dict[str, LinkPose]
    encoders: dict[str, Encoder] = {}
    depths: dict[str, DepthCorrection] = {}
    latency: int
    truth_out: str = ""
    stereo: bool = False
    """A world that was stored without it keeps its plain cameras, or its scene would seem to have changed."""


class Checkpoint(Document):
    kind: Literal["checkpoint"] = "checkpoint"
    state: list[float]
    frames: int
    disturbed: list[str] = []
    touches: list[Touch] = []


class SimulatedRobot:
    def __init__(self, handle: str, hidden: Secrets, model: mujoco.MjModel) -> None:
        self.handle, self.hidden, self.model = handle, hidden, model
        self.robot = Robot(hidden.robot)
        self.rig = Rig(model, self.robot.profile)
        self.data = mujoco.MjData(model)
        self.frames = 0
        self._moves, self._disturbed = disturbances.scheduled(model), list[str]()
        self._reaches, self._forces = reaching.scheduled(model), ForceLog(model, self.rig.geoms, [])
        sliding = model.jnt_type[model.dof_jntid[self.rig.dofs]] == mujoco.mjtJoint.mjJNT_SLIDE
        self._encoder_step = np.where(sliding, ENCODER_M, ENCODER_RAD)
        encoders = [hidden.encoders.get(joint, Encoder()) for joint in self.robot.joints]
        self._signs, self._offsets = np.array([(encoder.sign, encoder.offset) for encoder in encoders]).T
        self._images: dict[str, Exposure | PlainExposure] = {}

    @classmethod
    def create(cls, scene: str, seed: int, robot_file: RobotFile, truth_out: str = "") -> Self:
        robot, rng = Robot(robot_file), np.random.default_rng(seed)
        own = unit.stored(robot)
        model = building.true_model(scene, robot, rng, own.backlash_rad if own else 0.0)
        own, latency = own or unit.drawn(robot, rng), building.true_latency(rng)
        hidden = Secrets(
            scene=scene,
            seed=seed,
            robot=robot_file,
            mounts=own.mounts,
            encoders=own.encoders,
            depths=own.depths,
            latency=latency,
            truth_out=truth_out,
            stereo=True,
        )
        world = cls(secrets.token_hex(8), hidden, model)
        world.rig.place(world.data.qpos, robot.home)
        world.rig.hold(world.data, robot.home)
        mujoco.mj_step(model, world.data, round(SETTLING_S / model.opt.timestep))
        if world.data.warning.number.any():
            raise BadInput(f"{scene}: the scene does not come to rest; its simulation diverges")
        world.write_truth()
        compiled = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, compiled)
        files.write_bytes(_folder(world.handle) / "model.mjb", compiled.tobytes())
        hidden.save(_folder(world.handle) / "world.json")
        world.checkpoint()
        return world

    @classmethod
    def resume(cls, handle: str) -> Self:
        folder = _existing(handle)
        hidden, saved = Secrets.load(folder / "world.json"), Checkpoint.load(folder / "checkpoint.json")
        if hidden.mujoco != mujoco_version():
            raise OutsideFailure(f"this record's simulated robot needs MuJoCo {hidden.mujoco}")
        world = cls(handle, hidden, mujoco.MjModel.from_binary_path(str(folder / "model.mjb")))
        mujoco.mj_setState(world.model, world.data, np.array(saved.state), _STATE)
        world.frames, world._disturbed = saved.frames, list(saved.disturbed)
        world._forces = ForceLog(world.model, world.rig.geoms, saved.touches)
        return world

    def checkpoint(self) -> None:
        state = np.zeros(mujoco.mj_stateSize(self.model, _STATE))
        mujoco.mj_getState(self.model, self.data, state, _STATE)
        saved = Checkpoint(
            state=state.tolist(), frames=self.frames, disturbed=self._disturbed, touches=self._forces.touches
        )
        saved.save(_folder(self.handle) / "checkpoint.json")

    def read(self) -> Array:
        raw = (self.data.qpos[self.rig.qpos] - self._offsets) * self._signs
        return np.rint(raw / self._encoder_step) * self._encoder_step

    def targets(self) -> Array:
        return (self.data.ctrl[self.rig.ctrl] - self._offsets) * self._signs

    def step(self, targets: Array) -> Array:
        self._images.clear()
        self._disturb()
        self._advance(self.hidden.latency)
        self.data.ctrl[self.rig.ctrl] = targets * self._signs + self._offsets
        self._advance(round(PERIOD / self.model.opt.timestep) - self.hidden.latency)
        if self.data.warning.number.any():
            raise DriverError("the simulated world diverged")
        return targets

    def _advance(self, steps: int) -> None:
        if self.hidden.truth_out:
            self._forces.step(self.data, steps, SETTLING_S)
        else:
            mujoco.mj_step(self.model, self.data, steps)

    def _disturb(self) -> None:
        for name, reach in self._reaches.items():
            reaching.advance(self.model, self.data, self.rig.geoms, name, reach, self.data.time - SETTLING_S)
        for name, move in self._moves.items():
            due = name not in self._disturbed and self.data.time - SETTLING_S >= move[0]
            if due and disturbances.attempt(self.model, self.data, self.rig.geoms, name, move):
                self._disturbed.append(name)

    def capture(self, camera: str, colour: bool) -> Frame:
        if camera not in self.hidden.mounts:
            raise DriverError(f"no camera {camera!r}")
        if not self._images:  # The first look since anything moved.
            # What is about to be recorded outlasts a kill, and the benchmark scores each chunk.
            self.checkpoint()
            self.write_truth()
        if camera not in self._images:
            self._images[camera] = self._render(camera)
        self.frames += 1
        frame = self._images[camera].frame(colour, np.random.default_rng([self.hidden.seed, self.frames]))
        if frame.depth is None or camera not in self.hidden.depths:
            return frame
        return replace(
            frame, depth=self.hidden.depths[camera].inverse().of_counts(frame.depth, frame.depth_unit)
        )

    def glance(self, camera: str) -> tuple[Frame, float] | None:
        if not (self.hidden.stereo and self.robot.profile.cameras[camera].depth):
            return None
        data, rng = (
            self.posed(),
            np.random.default_rng([self.hidden.seed, 0, 2, round(self.data.time / PERIOD)]),
        )
        return self.cameras.glance(camera, data, self.rig.frame(data, self.hidden.mounts[camera]), rng), 0.0

    def close(self) -> None:
        if not self.data.warning.number.any():
            self.checkpoint()
            self.write_truth()

    def posed(self) -> mujoco.MjData:
        """The current poses, in data of their own so that looking never disturbs the physics."""
        data = mujoco.MjData(self.model)
        data.qpos[:] = self.data.qpos
        mujoco.mj_fwdKinematics(self.model, data)
        return data

    @cached_property
    def cameras(self) -> Cameras:
        return Cameras(self.model, self.rig.geoms, self.robot.profile, self.hidden.seed)

    def _render(self, name: str) -> Exposure | PlainExposure:
        data = self.posed()
        pose = self.rig.frame(data, self.hidden.mounts[name])
        if not self.hidden.stereo:
            return PlainExposure.taken(self.model, data, self.robot.profile.cameras[name], pose)
        return self.cameras.expose(name, data, pose)

    def truth(self) -> dict[str, Any]:
        model, data = self.model, self.posed()
        bodies = (data.body(i) for i in range(1, model.nbody) if not self.rig.bodies[i])
        joints = (data.joint(i) for i in range(model.njnt) if not self.rig.bodies[model.jnt_bodyid[i]])
        cloths = np.split(data.flexvert_xpos, model.flex_vertadr[1:])
        scene = building.bundled().get(self.hidden.scene)
        return {
            "bodies": {b.name: {"pos": b.xpos.tolist(), "quat": b.xquat.tolist()} for b in bodies if b.name},
            "joints": {
                joint.name: joint.qpos.item() for joint in joints if joint.name and joint.qpos.size == 1
            },
            "cloths": {
                mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, i): cloths[i].tolist()
                for i in range(model.nflex)
            },
            "properties": properties(model, data, self.rig.bodies),
            "axes": axes(model, data, self.rig.bodies),
            "disturbed": self._disturbed,
            "touches": [
                touch.model_dump()
                for touch in sorted(self._forces.touches, key=lambda t: (t.began_s, t.thing, t.by_load))
            ],
            "solved": {task: bool(judge(model, data)) for task, judge in scene.TASKS.items()}
            if scene
            else {},
        }

    def write_truth(self) -> None:
        if self.hidden.truth_out:
            files.require_replaceable(path := Path(self.hidden.truth_out), "a true state", _is_truth)
            files.write_bytes(path, json.dumps(self.truth()).encode())


def _is_truth(content: bytes) -> bool:
    fields = json.loads(content)
    return isinstance(fields, dict) and fields.keys() >= {"bodies", "properties", "disturbed", "solved"}


def held(handle: str, abandoned: Callable[[], bool]) -> AbstractContextManager[None]:
    """One process runs a world. That of a killed command may still be writing its checkpoint, so wait."""
    busy = "this record's simulated robot is in use by another dworld command"
    return holding(_existing(handle), busy, HANDOVER_S, abandoned)


def _existing(handle: str) -> Path:
    if not handle.isalnum() or not (_folder(handle) / "checkpoint.json").exists():
        raise OutsideFailure(
            "this record's simulated robot is not on this machine; offline stages still work"
        )
    return _folder(handle)


def _folder(handle: str) -> Path:
    return home() / "worlds" / handle
