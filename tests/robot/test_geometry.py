"""Rotations, against SciPy's."""

import numpy as np
from scipy.spatial.transform import Rotation

from dworld_cli.robot import geometry


def test_rotation_vectors_one_at_a_time_and_in_batches():
    vectors = np.r_[np.zeros((1, 3)), np.random.default_rng(0).uniform(-1.7, 1.7, (11, 3))]
    turns = Rotation.from_rotvec(vectors).as_matrix()
    assert np.allclose(geometry.turn_about(vectors.reshape(3, 4, 3)), turns.reshape(3, 4, 3, 3))
    assert np.allclose([geometry.turn_about(vector) for vector in vectors], turns)
    assert np.allclose([geometry.turn_between(np.eye(3), turn) for turn in turns], vectors)
