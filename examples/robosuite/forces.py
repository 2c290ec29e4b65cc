"""The true force on robosuite's arms. It is for scoring, and dworld never sees it."""

import numpy as np


class ForceGauge:
    """The net contact force on each arm, as a mean over one control period. A grip's two sides cancel."""

    def __init__(self, env: object) -> None:
        model, self._data = env.sim.model._model, env.sim.data._data
        roots = [model.body(robot.robot_model.root_body).rootid for robot in env.robots]
        self._arms = np.array(
            [(model.body_rootid == root) & (model.body_weldid > 0) for root in roots], float
        )
        self._steps: list[np.ndarray] = []
        self.newtons: list[float] = []
        """For each period, of the arm that is loaded most."""

    def sample(self) -> None:
        """After each physics step."""
        self._steps.append(self._arms @ self._data.cfrc_ext[:, 3:])

    def end_period(self) -> None:
        self.newtons.append(float(np.linalg.norm(np.mean(self._steps, axis=0), axis=1).max()))
        self._steps.clear()
