"""How often `import rgbd` refuses real frames for their edges: as they are, and with the colour image displaced.

    python benchmarks/edge_alignment.py FRAME...

Each frame is a folder with color.jpg and depth.png.
"""

import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from dworld_cli.formats.importers.edge_alignment import alignment


def placed(image: np.ndarray, right: float = 0.0, zoom: float = 1.0) -> np.ndarray:
    """`right` is a share of the width."""
    height, width = image.shape[:2]
    placing = np.array([[zoom, 0, width * (right + (1 - zoom) / 2)], [0, zoom, height * (1 - zoom) / 2]])
    return cv2.warpAffine(image, placing, (width, height), borderMode=cv2.BORDER_REPLICATE)


def main() -> None:
    frames, refused = [Path(name) for name in sys.argv[1:]], Counter[str]()
    for i, frame in enumerate(frames):
        colour, depth = cv2.imread(frame / "color.jpg"), cv2.imread(frame / "depth.png", cv2.IMREAD_UNCHANGED)
        for name, image in {
            "as it is": colour,
            "shifted by 4 %": placed(colour, right=0.04),
            "shifted by 8 %": placed(colour, right=-0.08),
            "scaled by 1.4": placed(colour, zoom=1.4),
            "mirrored": cv2.flip(colour, 1),
            "upside down": cv2.flip(colour, -1),
            "of another frame": cv2.imread(frames[(i + len(frames) // 2) % len(frames)] / "color.jpg"),
        }.items():
            found = alignment(image, depth)
            refused[name] += bool(found and found.refuted)
    for name, count in refused.items():
        print(f"{name}: {count} of {len(frames)} refused")


if __name__ == "__main__":
    main()
