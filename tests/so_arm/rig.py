"""What stands behind the real libraries: simulated servos on the serial bus, and a software RealSense."""

import threading
import time
from collections import defaultdict

import numpy as np
import pyrealsense2 as rs

from dworld_cli.robot.wire import messages

COUNTS_PER_RAD = 4095 / (2 * np.pi)
MOTORS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
RANGES = {name: (1900, 3385) if name == "gripper" else (848, 3248) for name in MOTORS}
"""The gripper's sweep is 130.5 degrees, against the model's 110."""
REST = [2048, 880, 3190, 2800, 2048, 1900]
"""Folded up, with the shoulder and the elbow past the model's range."""


class Servos:
    """Six STS3215 as registers. With torque, each goes most of the way to its goal between readings."""

    def __init__(self):
        self.registers = {id_: defaultdict(int) for id_ in range(1, 7)}
        self.blocked, self.closed, self.releases = False, False, 0
        for registers, name, rest in zip(self.registers.values(), MOTORS, REST, strict=True):
            low, high = RANGES[name]
            registers.update(model_number=777, min_position_limit=low, max_position_limit=high)
            registers.update(present_position=rest, goal_position=rest)

    def values(self, name):
        return np.array([registers[name] for registers in self.registers.values()])

    def read_register_with_error(self, id_, name, retries=0):
        registers = self.registers[id_]
        if name == "present_position" and registers["torque_enable"] and not self.blocked:
            registers[name] += round(0.7 * (registers["goal_position"] - registers[name]))
        return registers[name], 0

    def sync_read_register_with_error(self, ids, name, retries=0):
        return [self.read_register_with_error(id_, name) for id_ in ids]

    def write_register_with_error(self, id_, name, value, retries=0):
        self.registers[id_][name] = value
        return 0

    def sync_write_register(self, ids, name, values, retries=0):
        for id_, value in zip(ids, values, strict=True):
            self.registers[id_][name] = value

    def set_torque(self, ids, enabled, retries=0):
        self.sync_write_register(ids, "torque_enable", [int(enabled)] * len(ids))
        self.releases += not enabled
        return {}

    def close(self):
        self.closed = True


class SimulatedArm(Servos):
    """The same registers, on the arm of a served simulator. Each goal that is written lets one period pass."""

    def __init__(self, socket, limits):
        super().__init__()
        self._socket, self._steps = socket, 0
        self._zero = np.r_[[2048] * 5, RANGES["gripper"][0] - limits.lower[5] * COUNTS_PER_RAD]
        # The simulator's joints move by their physics alone.
        self.blocked, self._chunk = True, self.ask(op="begin")["chunk"]
        self._measure(self.ask(op="read")["joints"])

    def ask(self, **request):
        self._socket.send(messages.pack(request))
        reply = messages.unpack(self._socket.recv(60))
        assert "error" not in reply, reply["error"]
        return reply

    def _measure(self, joints):
        for registers, counts in zip(
            self.registers.values(), self._zero + joints * COUNTS_PER_RAD, strict=True
        ):
            registers["present_position"] = round(counts)

    def sync_write_register(self, ids, name, values, retries=0):
        super().sync_write_register(ids, name, values)
        if name == "goal_position":
            targets = (self.values(name) - self._zero) / COUNTS_PER_RAD
            reply = self.ask(op="move", chunk=self._chunk, start=self._steps, targets=targets[None])
            self._steps += 1
            self._measure(reply["joints"][0])


class SoftwareCamera:
    """librealsense's own software device. It sees a wall at 0.6 m and a square at 0.3 m.

    Counts are 0.1 mm, as on a D405, and the depth imager has another lens and sits 15 mm from the colour one.
    """

    UNIT, BASELINE = 0.0001, 0.015

    def __init__(self, distortion=0.0, focal=(380.0, 600.0), baseline=BASELINE):
        self.device, self.sending, self._ending = rs.software_device(), True, threading.Event()
        self.lag_s = None
        """If given, frames are stamped so much earlier by the computer's clock, and not by their own."""
        self.device.register_info(rs.camera_info.serial_number, "123456")
        self.depth = np.full((480, 640), 6000, np.uint16)
        self.depth[200:280, 280:360] = 3000
        self.rgb = np.zeros((480, 640, 3), np.uint8)
        self.rgb[..., 0], self.rgb[:, 600:604, 1] = 200, 255
        self._streams = [
            self._add("Depth", rs.stream.depth, rs.format.z16, focal[0], self.depth, 0.0),
            self._add("Color", rs.stream.color, rs.format.rgb8, focal[1], self.rgb, distortion),
        ]
        (depth_sensor, depth_profile, _), (_, colour_profile, _) = self._streams
        depth_sensor.add_read_only_option(rs.option.depth_units, self.UNIT)
        offset = rs.extrinsics()
        offset.rotation, offset.translation = np.eye(3).ravel().tolist(), [baseline, 0, 0]
        depth_profile.register_extrinsics_to(colour_profile, offset)
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def _add(self, name, kind, form, focal, pixels, distortion):
        lens, stream, sensor = rs.intrinsics(), rs.video_stream(), self.device.add_sensor(name)
        lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy = 640, 480, focal, focal, 319.5, 239.5
        lens.model, lens.coeffs = rs.distortion.inverse_brown_conrady, [distortion, 0, 0, 0, 0]
        stream.type, stream.fmt, stream.uid, stream.fps, stream.intrinsics = kind, form, int(kind), 30, lens
        stream.width, stream.height, stream.bpp = 640, 480, pixels[0, 0].nbytes
        return sensor, sensor.add_video_stream(stream, True), pixels

    def _send(self):
        number = 0
        while not self._ending.wait(1 / 30):
            number, now = number + 1, time.time()
            for sensor, profile, pixels in self._streams if self.sending else ():
                frame = rs.software_video_frame()
                frame.bpp, frame.stride = pixels[0, 0].nbytes, pixels[0].nbytes
                frame.frame_number, frame.timestamp, frame.depth_units = number, number * 1000 / 30, self.UNIT
                frame.domain, frame.profile = (
                    rs.timestamp_domain.hardware_clock,
                    profile.as_video_stream_profile(),
                )
                if self.lag_s is not None:
                    frame.domain, frame.timestamp = rs.timestamp_domain.global_time, 1000 * (now - self.lag_s)
                frame.pixels = pixels
                sensor.on_video_frame(frame)

    def close(self):
        self._ending.set()
        self._thread.join()
