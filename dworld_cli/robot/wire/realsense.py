"""A RealSense as the protocol wants it: fresh pinhole frames with depth aligned to colour."""

import time

import numpy as np
import pyrealsense2 as rs

from dworld_cli.robot.wire.driver import Array, DriverError, Frame
from dworld_cli.robot.wire.service import WIDEST_GLANCE

_FPS = 30
_WARM_UP_FRAMES = 15
_PATIENCE_MS = 2000


class RealSense:
    def __init__(self, width: int, height: int, serial: str = "") -> None:
        """Without `serial`, the first camera that is found."""
        config, self._pipeline = rs.config(), rs.pipeline()
        if serial:
            config.enable_device(serial)
        config.enable_stream(rs.stream.color, width, height, rs.format.rgb8, _FPS)
        config.enable_stream(rs.stream.depth, rs.format.z16, _FPS)
        try:
            started = self._pipeline.start(config)
        except RuntimeError as error:
            raise DriverError(
                f"cannot start RealSense {serial or 'camera'} at {width}x{height}: {error}"
            ) from error
        self._lens = started.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        self._undistort = _undistortion(self._lens)
        self._align = rs.align(rs.stream.color)
        self._untaken: dict[rs.stream, rs.composite_frame] = {}
        # Its exposure needs time to settle.
        for _ in range(_WARM_UP_FRAMES):
            self._next()

    def _next(self) -> rs.composite_frame:
        arrived, frames = self._pipeline.try_wait_for_frames(_PATIENCE_MS)
        if not arrived:
            raise DriverError(f"the RealSense sent no frame for {_PATIENCE_MS / 1000:g} s")
        return frames

    def capture(self) -> Frame:
        # One frame waits in the queue and one is on its way; both may show the arm still moving.
        self._untaken.clear()
        self._pipeline.poll_for_frames()
        self._next()
        frames = self._align.process(self._next())
        colour, depth, lens = frames.get_color_frame(), frames.get_depth_frame(), self._lens
        if not (colour and depth):
            raise DriverError("the RealSense dropped a frame")
        rgb, counts = (np.asarray(frame.get_data())[self._undistort].copy() for frame in (colour, depth))
        # A count is 1 mm on a D435, 0.1 mm on a D405 and 0.25 mm on an L515.
        return Frame(
            lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy, rgb, counts, depth.get_units()
        )

    def _newest(self, stream: rs.stream) -> rs.composite_frame | None:
        """Unless it was taken for this stream already. Glances and snapshots share the one queue."""
        if frames := self._pipeline.poll_for_frames():
            self._untaken = dict.fromkeys((rs.stream.color, rs.stream.depth), frames)
        return self._untaken.pop(stream, None)

    def glance(self) -> tuple[Frame, float] | None:
        frames = self._newest(rs.stream.depth)
        if not (
            frames and frames.get_color_frame() and (depth := self._align.process(frames).get_depth_frame())
        ):
            return None
        lens, stride = self._lens, -(-self._lens.width // WIDEST_GLANCE)
        whole, thinned = np.asarray(depth.get_data()), np.s_[::stride, ::stride]
        counts = whole[tuple(index[thinned] for index in self._undistort) or thinned].copy()
        fx, fy, cx, cy = (value / stride for value in (lens.fx, lens.fy, lens.ppx, lens.ppy))
        return Frame(counts.shape[1], len(counts), fx, fy, cx, cy, None, counts, depth.get_units()), _age(
            frames
        )

    def snapshot(self) -> Array | None:
        frames = self._newest(rs.stream.color)
        colour = frames.get_color_frame() if frames else None
        return np.asarray(colour.get_data())[self._undistort].copy() if colour else None

    def close(self) -> None:
        self._pipeline.stop()


def _age(frames: rs.composite_frame) -> float:
    """[s]. Without a stamp by this computer's clock: one period on its way, and half of one in the queue."""
    if frames.get_frame_timestamp_domain() == rs.timestamp_domain.hardware_clock:
        return 1.5 / _FPS
    return max(0.0, time.time() - float(frames.get_timestamp()) / 1000)


def _undistortion(lens: rs.intrinsics) -> tuple[Array, ...]:
    """The row and column at which the lens shows each pixel of a pinhole camera; empty for a perfect lens."""
    if not any(lens.coeffs):
        return ()
    xs, ys = (np.arange(lens.width) - lens.ppx) / lens.fx, (np.arange(lens.height) - lens.ppy) / lens.fy
    seen = np.rint([[rs.rs2_project_point_to_pixel(lens, [x, y, 1]) for x in xs] for y in ys]).astype(int)
    return seen[..., 1].clip(0, lens.height - 1), seen[..., 0].clip(0, lens.width - 1)
