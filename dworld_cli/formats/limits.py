"""Sizes past which input is refused. Each is well above real use; docs/limits.md lists them."""

from dworld_cli.formats.errors import BadInput

JSON_BYTES = 32 * 2**20
ARRAY_BYTES = 2**30
ASSET_BYTES = 256 * 2**20
IMAGE_PIXELS = 4096 * 4096
BODIES = 2000
GEOMS = 10_000
NESTING = 100
ACTIONS = 3000
LOG_ROWS = 2_000_000


def require(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadInput(f"{what}: {count:,} is past the limit of {limit:,}")
