"""A small visuomotor policy: colour keypoints and joints in, a chunk of joint targets out.

usage: keypoints.py DATASET WEIGHTS [--episodes N] [--steps N]

That trains it on a LeRobot data set. `--policy examples.learning.keypoints:make` then loads $WEIGHTS.
It learns from few demonstrations on a CPU, and in return needs things whose colours stand out from the table's.
"""

import argparse
import json
import os
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet
import torch
from scipy.cluster.vq import kmeans
from torch import nn

COLOURS, CHUNK, HIDDEN, BATCH = 3, 25, 256, 128
VIVID, SAME_HUE = 0.14, 0.96
"""The chroma from which a pixel counts, and the least cosine between its hue and a keypoint's."""
STATE_NOISE, KEYPOINT_NOISE = 1.5, (0.01, 0.01, 0.02, 0.05, 0.05)
"""Added in training, to the joints [degrees] and to each keypoint's numbers, so that no episode is learnt by heart."""


def chroma(images: np.ndarray) -> np.ndarray:
    """(2, ...) opponent colours over brightness, which neither a shadow nor the exposure changes much."""
    red, green, blue = np.moveaxis(images, -1, 0).astype(np.float32, order="C")
    return np.array([0.816 * red - 0.408 * (green + blue), 0.707 * (green - blue)]) / (
        red + green + blue + 40
    )


def palette(images: np.ndarray) -> np.ndarray:
    """(COLOURS, 2) unit hues: k-means over the vivid pixels."""
    colours = chroma(images).reshape(2, -1).T
    vivid = colours[np.linalg.norm(colours, axis=1) > 1.5 * VIVID]
    hues = kmeans(vivid / np.linalg.norm(vivid, axis=1, keepdims=True), COLOURS, rng=0)[0]
    return hues / np.linalg.norm(hues, axis=1, keepdims=True)


def keypoints(images: np.ndarray, hues: np.ndarray) -> np.ndarray:
    """Image moments: (N, COLOURS * 5), each colour's middle, size and turn in (N, H, W, 3) images."""
    count, height, width, _ = images.shape
    colours = chroma(images).reshape(2, count, -1)
    strength = np.sqrt(np.square(colours).sum(0))
    image, pixel = np.nonzero(strength > VIVID)
    along, strength = colours[:, image, pixel].T @ hues.T, strength[image, pixel]
    hue, weights = along.argmax(1), np.minimum(strength / VIVID - 1, 1) * (along.max(1) > SAME_HUE * strength)
    place, blob = (
        (2 * (pixel % width) - width + 1j * (2 * (pixel // width) - height)) / width,
        image * COLOURS + hue,
    )

    def mean(values: np.ndarray) -> np.ndarray:
        real, imaginary = (
            np.bincount(blob, weights * part, len(mass)) for part in (values.real, values.imag)
        )
        return (real + 1j * imaginary) / (mass + 1)

    mass = np.bincount(blob, weights, count * COLOURS)
    middle = mean(place)
    # The fourth moment turns with a square's corners. It means little for a few pixels.
    corners = mean(np.exp(4j * np.angle(place - middle[blob]))) * mass / (mass + 30)
    sizes = 2 * np.sqrt(mass) / width
    return np.c_[middle.real, middle.imag, sizes, corners.real, corners.imag].reshape(count, -1)


class Network(nn.Module):
    """From (N, joints + keypoints) to (N, CHUNK, joints), as offsets from the joints."""

    def __init__(self, inputs: int, joints: int) -> None:
        super().__init__()
        for name, size in (("mean", inputs), ("spread", inputs), ("reach", joints)):
            self.register_buffer(name, torch.ones(size))
        self.layers = nn.Sequential(
            nn.Linear(inputs, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, CHUNK * joints),
        )

    def forward(self, seen: torch.Tensor) -> torch.Tensor:
        offsets = self.layers((seen - self.mean) / self.spread).view(len(seen), CHUNK, -1)
        return seen[:, None, : len(self.reach)] + self.reach * offsets


class KeypointPolicy:
    def __init__(self, weights: Path) -> None:
        stored = torch.load(weights)
        self.sizes, self.hues = stored["sizes"], stored["hues"].numpy()
        self.network = Network(*(len(stored["network"][name]) for name in ("mean", "reach")))
        self.network.load_state_dict(stored["network"])

    def infer(self, observation: dict) -> dict:
        seen = [observation["observation.state"][None]]
        for name, size in self.sizes.items():
            image = cv2.resize(observation[name], size, interpolation=cv2.INTER_AREA)
            seen.append(keypoints(image[None], self.hues))
        with torch.no_grad():
            return {"actions": self.network(torch.tensor(np.hstack(seen)).float())[0].numpy()}


def make() -> KeypointPolicy:
    return KeypointPolicy(Path(os.environ["WEIGHTS"]))


class Demonstrations:
    """A data set as dworld writes it, with one episode to a file, reduced to keypoints."""

    def __init__(self, folder: Path) -> None:
        features = json.loads((folder / "meta/info.json").read_text())["features"]
        self.sizes = {
            name: each["shape"][1::-1] for name, each in features.items() if each["dtype"] == "video"
        }
        videos = [sorted((folder / "videos" / name).rglob("*.mp4")) for name in self.sizes]
        self.hues = palette(
            np.vstack([_frames(path)[:1].reshape(-1, 3) for paths in videos for path in paths[:5]])
        )
        self.inputs, self.chunks = [], []
        for path, *films in zip(sorted((folder / "data").rglob("*.parquet")), *videos, strict=True):
            table = pyarrow.parquet.read_table(path)
            state, action = (np.array(table[name].to_pylist()) for name in ("observation.state", "action"))
            self.inputs.append(np.hstack([state, *(keypoints(_frames(film), self.hues) for film in films)]))
            ahead = np.arange(len(action))[:, None] + np.arange(CHUNK)
            self.chunks.append(action[np.minimum(ahead, len(action) - 1)])


def _frames(path: Path) -> np.ndarray:
    player, frames = cv2.VideoCapture(path), []
    while (frame := player.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return np.array(frames)


def train(data: Demonstrations, weights: Path, episodes: int | None = None, steps: int = 8000) -> None:
    """Behaviour cloning with an L1 loss, on the first `episodes`."""
    torch.manual_seed(0)
    inputs, chunks = (torch.tensor(np.vstack(each[:episodes])).float() for each in (data.inputs, data.chunks))
    joints = chunks.shape[-1]
    noise = torch.tensor([STATE_NOISE] * joints + [*KEYPOINT_NOISE] * COLOURS * len(data.sizes))
    network = Network(inputs.shape[1], joints)
    network.mean[:], network.spread[:] = inputs.mean(0), inputs.std(0).maximum(5 * noise)
    network.reach[:] = (chunks - inputs[:, None, :joints]).std((0, 1))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps, pct_start=0.05)
    for _ in range(steps):
        rows = torch.randint(len(inputs), (BATCH,))
        predicted = network(inputs[rows] + noise * torch.randn(BATCH, len(noise)))
        optimiser.zero_grad()
        nn.functional.l1_loss(predicted, chunks[rows]).backward()
        optimiser.step()
        schedule.step()
    torch.save(
        {"sizes": data.sizes, "hues": torch.tensor(data.hues), "network": network.state_dict()}, weights
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--steps", type=int, default=8000)
    given = parser.parse_args()
    train(Demonstrations(given.dataset), given.weights, given.episodes, given.steps)
