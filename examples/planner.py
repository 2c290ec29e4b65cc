"""A planner of your own: it lowers the left gripper by 6 cm and closes it.

    python examples/planner.py records/mine

The decision is plain data that follows `dworld schema decision`. The same class also fills the Plan role of a
whole episode: `dworld episode --plan planner:Nod --task ...`, with this folder on PYTHONPATH.
"""

import sys

from dworld_cli import api


class Nod:
    def __init__(self, role: str = "plan", record: object = None) -> None:
        """dworld calls a factory with the role and the record; this planner needs neither."""

    def decide(self, situation: api.Situation) -> api.Decision:
        positions, quaternions = situation.machine.tools(situation.targets[None])
        (x, y, z), quat = positions[0, 0].tolist(), quaternions[0, 0].tolist()
        steps = [{"pos": (x, y, z - 0.02 * i), "quat": quat, "closure": i / 3} for i in (1, 2, 3)]
        chunk = {
            "label": "nod",
            "actions": [{"arms": {"left": target}} for target in steps],
            "expect": [{"kind": "near", "subject": "left", "point": (x, y, z - 0.06), "within": 0.005}],
            "confidence": 0.95,
        }
        return api.Decision.model_validate({"chunk": chunk})


if __name__ == "__main__":
    with api.start(sys.argv[1], api.Options(task="nod", scene="blocks"), plan=Nod()) as session:
        api.sense(session)
        api.plan(session)
        if not (verdict := api.gate(session)).passed:
            sys.exit("\n".join(map(str, verdict.refusals)))
        print("ran; the arm was at most", api.execute(session).residuals["position:left"].value, "m off")
