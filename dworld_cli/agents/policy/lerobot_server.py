"""A LeRobot checkpoint as a server of openpi's protocol. It runs in LeRobot's environment."""

import argparse
import contextlib
import json
import logging
import sys
import threading
from typing import Any

import numpy as np
from websockets import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from dworld_cli.agents.policy import openpi_wire


class CheckpointPolicy:
    def __init__(self, path: str) -> None:
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies.factory import get_policy_class, make_pre_post_processors

        self._config = config = PreTrainedConfig.from_pretrained(path)
        self._policy = get_policy_class(config.type).from_pretrained(path, config=config).eval()
        self._before, self._after = make_pre_post_processors(
            config, path, preprocessor_overrides={"device_processor": {"device": str(config.device)}}
        )
        self.metadata = {name: list(feature.shape) for name, feature in config.input_features.items()}

    def infer(self, observation: dict[str, Any]) -> dict[str, Any]:
        """The actions that LeRobot would play from this observation before it looked at another."""
        import torch
        from lerobot.policies.utils import prepare_observation_for_inference

        inputs = {name: self._input(observation, name, shape) for name, shape in self.metadata.items()}
        device, task = torch.device(self._config.device), observation.get("prompt", "")
        for stateful in (self._policy, self._before, self._after):
            stateful.reset()
        with torch.inference_mode():
            batch = self._before(prepare_observation_for_inference(inputs, device, task))
            steps = range(getattr(self._config, "n_action_steps", 1))
            actions = [self._after(self._policy.select_action(dict(batch))) for _ in steps]
        return {"actions": torch.cat(actions).float().cpu().numpy()}

    @staticmethod
    def _input(observation: dict[str, Any], name: str, shape: list[int]) -> Any:
        import cv2

        if name not in observation:
            raise ValueError(f"the checkpoint needs {name}, and was given {', '.join(observation)}")
        value = np.array(observation[name])
        if len(shape) == 3:
            return cv2.resize(value, (shape[2], shape[1]), interpolation=cv2.INTER_AREA)
        if list(value.shape) != shape:
            raise ValueError(f"the checkpoint's {name} has the shape {shape}, not {list(value.shape)}")
        return value


def server_for(policy: Any, port: int) -> Any:
    """On loopback, since the protocol has no authentication of its own."""
    computing = threading.Lock()

    def answer(connection: ServerConnection) -> None:
        with contextlib.suppress(ConnectionClosed):
            connection.send(openpi_wire.pack(policy.metadata))
            for request in connection:
                reply: bytes | str
                try:
                    with computing:
                        reply = openpi_wire.pack(policy.infer(openpi_wire.unpack(bytes(request))))  # type: ignore[arg-type]
                except Exception as error:  # The client is told, and the server stays up for the next.
                    reply = f"{type(error).__name__}: {error}"
                connection.send(reply)

    return serve(
        answer,
        "127.0.0.1",
        port,
        # Any web page can open a socket to loopback, but a browser always says which page it was.
        origins=[None],
        compression=None,
        max_size=openpi_wire.LONGEST_MESSAGE,
        logger=logging.Logger("websockets", logging.CRITICAL),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    try:
        # Standard output is for the URL alone.
        with contextlib.redirect_stdout(sys.stderr):
            server = server_for(CheckpointPolicy(given.checkpoint), given.port)
    except Exception as error:  # LeRobot fails in many ways on what is no checkpoint.
        advice = "; give --python of an environment with lerobot" * isinstance(error, ImportError)
        message = f"cannot serve {given.checkpoint} on port {given.port}: {error}{advice}"
        print(f"dworld: {message}", file=sys.stderr)
        if given.json:
            print(json.dumps({"error": message, "exit_code": 2}))
        return 2
    url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
    print(json.dumps({"url": url}) if given.json else url, flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
    return 0


if __name__ == "__main__":
    sys.exit(main())
