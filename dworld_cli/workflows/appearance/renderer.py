"""Colour images of a model: through OpenGL where there is one that needs no display, else by casting rays."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import groupby
from types import TracebackType
from typing import Any, Self

import mujoco
import numpy as np

from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.workflows.appearance.software import SKY, SoftwareRenderer

NEAREST_M, FARTHEST_M = 0.01, 30.0


def _gl_context() -> Any:
    """The one that `MUJOCO_GL` names. MuJoCo's own default on Linux needs a display, so there it is EGL."""
    backend = os.environ.get("MUJOCO_GL") or ("egl" if sys.platform == "linux" else "cgl")
    try:
        context = import_module(f"mujoco.{backend.lower()}").GLContext(1, 1)
        # Without a display GLFW only warns, and drawing would then abort the process.
        return context if context._context else None
    except Exception:  # Each missing library or device fails in a way of its own.
        return None


class Renderer:
    """Use it from one thread, and close it."""

    def __init__(self) -> None:
        self._gl, self._context = _gl_context(), None
        self._model: mujoco.MjModel | None = None
        self._size = 0, 0

    @property
    def opengl(self) -> bool:
        return self._gl is not None

    def image(self, model: mujoco.MjModel, qpos: Array, view: View) -> Array:
        """(H, W, 3) uint8 RGB. A change of model costs about as much as ten images."""
        return self._painter(model)(qpos, view)

    def images(self, shots: Iterable[tuple[mujoco.MjModel, Array, View]]) -> Iterator[Array]:
        """Rays are cast on every core, as OpenGL's own threads are."""
        with ThreadPoolExecutor(cores()) as pool:
            for model, run in groupby(shots, lambda shot: shot[0]):
                _, poses, views = zip(*run, strict=True)
                yield from (map if self._gl else pool.map)(self._painter(model), poses, views)

    def _painter(self, model: mujoco.MjModel) -> Callable[[Array, View], Array]:
        if model is not self._model:
            self._release()
            self._model, self._data = model, mujoco.MjData(model)
            self._paint = partial(self._rasterised, model) if self._gl else SoftwareRenderer(model).image
        return self._paint

    def _rasterised(self, model: mujoco.MjModel, qpos: Array, view: View) -> Array:
        lens, self._data.qpos[:] = view.camera, qpos
        mujoco.mj_fwdKinematics(model, self._data)
        self._gl.make_current()
        if self._context is None or lens.width > self._size[0] or lens.height > self._size[1]:
            self._prepare(model, max(lens.width, self._size[0]), max(lens.height, self._size[1]))
        scene = self._scene
        mujoco.mjv_updateScene(
            model, self._data, self._option, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        for eye in scene.camera:
            eye.pos, eye.forward, eye.up = (
                view.origin,
                view.camera_to_world[:3, 2],
                -view.camera_to_world[:3, 1],
            )
            eye.frustum_near, eye.frustum_far, eye.orthographic = NEAREST_M, FARTHEST_M, 0
            eye.frustum_top = NEAREST_M * (lens.cy + 0.5) / lens.fy
            eye.frustum_bottom = NEAREST_M * (lens.cy + 0.5 - lens.height) / lens.fy
            eye.frustum_center = NEAREST_M * ((lens.width - 1) / 2 - lens.cx) / lens.fx
            eye.frustum_width = NEAREST_M * lens.width / 2 / lens.fx
        mujoco.mjv_makeLights(model, self._data, scene)
        window, image = (
            mujoco.MjrRect(0, 0, lens.width, lens.height),
            np.empty((lens.height, lens.width, 3), np.uint8),
        )
        mujoco.mjr_render(window, scene, self._context)
        mujoco.mjr_readPixels(image, None, window, self._context)
        return image[::-1].copy()

    def _prepare(self, model: mujoco.MjModel, width: int, height: int) -> None:
        """Without shadows and multisampling, which take most of the time where there is no GPU."""
        self._release()
        model.vis.global_.offwidth, model.vis.global_.offheight = self._size = width, height
        model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
        model.vis.headlight.ambient, model.vis.headlight.diffuse = (0.4, 0.4, 0.4), (0.25, 0.25, 0.25)
        # As `rays.shade` has them. MuJoCo's default lights burn out a colour that was measured in a lit room.
        model.light_diffuse[:], model.light_specular[:] = 0.4 / max(model.nlight, 1), 0
        model.vis.rgba.fog = (*np.divide(SKY, 255), 1)
        # Fog that begins beyond everything only sets the background's colour.
        model.vis.map.fogstart, model.vis.map.fogend = 1e4, 2e4
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene, self._option = mujoco.MjvScene(model, model.ngeom + 1000), mujoco.MjvOption()
        self._camera, self._option.sitegroup = mujoco.MjvCamera(), np.zeros(6, np.uint8)
        flags = mujoco.mjtRndFlag
        self._scene.flags[[int(flags.mjRND_SHADOW), int(flags.mjRND_REFLECTION), int(flags.mjRND_FOG)]] = (
            0,
            0,
            1,
        )

    def _release(self) -> None:
        if self._context:
            self._gl.make_current()
            self._context.free()
            self._context = None

    def close(self) -> None:
        self._release()
        if self._gl:
            self._gl.free()
            self._gl = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()
