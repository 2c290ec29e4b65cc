"""Views as an Open3D point cloud, for your own analysis. Nothing else in dworld loads Open3D."""

import ctypes
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.perception.mapping.surface import surface_of


def load_open3d() -> ModuleType:
    """Import Open3D, also on a Linux machine that has no libusb of its own."""
    try:
        if sys.platform == "linux":
            import libusb_package

            ctypes.CDLL(str(libusb_package.get_library_path()), ctypes.RTLD_GLOBAL)
        import open3d
    except (ImportError, OSError) as error:
        raise OutsideFailure(f"cannot load Open3D, which needs libGL and libEGL: {error}") from error
    return open3d


def point_cloud(views: Sequence[View]) -> Any:
    """An `open3d.geometry.PointCloud` in the world frame, with colours and normals and no flying pixels."""
    open3d = load_open3d()
    cloud, vectors = open3d.geometry.PointCloud(), open3d.utility.Vector3dVector
    for view in views:
        surface = surface_of(view, view.depth.size)
        valid = np.isfinite(surface.depth)
        part = open3d.geometry.PointCloud(vectors(surface.points[valid].astype(float)))
        part.normals, part.colors = (
            vectors(surface.normals[valid].astype(float)),
            vectors(surface.rgb[valid] / 255),
        )
        cloud += part
    return cloud
