"""Policies for `practice.SCENE`, good and bad, as `policies:NAME`."""

import contextlib
import threading
from functools import cache

import numpy as np
import practice

from dworld_cli.agents.policy.lerobot_server import server_for
from dworld_cli.agents.policy.units import JointUnits
from dworld_cli.formats.policy import Conventions
from dworld_cli.formats.records.journal import Record
from dworld_cli.workflows.export import practice_scene, subject_of
from dworld_cli.workflows.policies.expert import demonstrate

STATE = "observation.state"


@cache
def scene():
    return practice_scene(subject_of(Record(practice.record()), None, with_robot=True)[0], [])


@cache
def demonstration():
    """At 25 frames a second."""
    return JointUnits(scene().robot, Conventions()).actions(demonstrate(scene()).targets[2::2])


class Playback:
    """Picks the block up from where the twin has it."""

    metadata = {}

    def infer(self, observation):
        assert (
            observation["prompt"] == practice.TASK
            and observation["observation.images.head"].dtype == np.uint8
        )
        return {"actions": demonstration()[min(observation["frame_index"], len(demonstration()) - 1) :]}


class Hammer:
    """Drives the left arm down through the table."""

    def infer(self, observation):
        state = observation[STATE]
        return {"actions": np.linspace(state, np.r_[0, 60, 0, 30, state[4:]], 50)}


class Answering:
    metadata = {}

    def __init__(self, answer):
        self.infer = answer


def not_a_number():
    return Answering(lambda observation: {"actions": observation[STATE] * np.r_[np.nan, np.ones(13)]})


@contextlib.contextmanager
def served(policy):
    with server_for(policy, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
