"""Lines through polytopes, against MuJoCo's own rays."""

import mujoco
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dworld_cli.twin import distance, polytopes


@given(st.sampled_from(["box", "cylinder", "sphere", "capsule", "ellipsoid", "mesh"]), st.integers(0, 999))
def test_rays_stop_and_vertices_lie_on_the_surface(kind, seed):
    rng = np.random.default_rng(seed)
    numbers = lambda values: " ".join(map(str, np.ravel(values)))  # noqa: E731
    shape = 'mesh="m"' if kind == "mesh" else f'size="{numbers(rng.uniform(0.02, 0.04, 3))}"'
    corners = rng.normal(size=(20, 3))
    corners *= 0.04 / np.linalg.norm(corners, axis=1, keepdims=True)
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><asset><mesh name="m" vertex="{numbers(corners)}"/></asset>
        <worldbody><body><freejoint/><geom type="{kind}" {shape} quat="{numbers(rng.normal(size=4))}"/></body>
        </worldbody></mujoco>"""
    )
    data, geoms = mujoco.MjData(model), np.array([0])
    mujoco.mj_forward(model, data)
    ways = rng.normal(size=(20, 3))
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    origins, shapes = data.geom_xpos[0] - 0.2 * ways, polytopes.Polytopes(model, data, geoms)
    lengths, normals = shapes.cast(origins, ways, np.ones(20))
    true = [mujoco.mj_ray(model, data, *ray, None, True, -1, None) for ray in zip(origins, ways, strict=True)]
    assert np.abs(lengths - true).max() < 0.0015 and (np.vecdot(normals, ways) < 0).all()
    assert np.array_equal(shapes.spans(origins, ways)[0][0], lengths)
    assert np.isinf(shapes.cast(origins, -ways, np.ones(20))[0]).all()
    on = distance.point_distances(model, data, geoms, polytopes.vertices(model, data, geoms))
    assert np.abs(on).max() < 1e-5
