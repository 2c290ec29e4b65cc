"""The one owner of results that are kept so as not to be computed twice. They go when their record does."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Least-recently-used caches, one for each kind of result. A key names all that its result depends on."""

    def __init__(self) -> None:
        self._kinds: dict[object, OrderedDict[Hashable, Any]] = {}
        self._lock = threading.Lock()

    def recall(self, kind: object, key: Hashable, compute: Callable[[], T], most: int) -> T:
        """What `compute` gave for this key, if it is among the last `most`. Two threads may both compute it."""
        if (result := self.known(kind, key)) is None:
            result = compute()
        with self._lock:
            results = self._kinds.setdefault(kind, OrderedDict())
            results[key] = result
            results.move_to_end(key)
            if len(results) > most:
                results.popitem(last=False)
        return result

    def known(self, kind: object, key: Hashable) -> Any:
        """None if it is not."""
        return results.get(key) if (results := self._kinds.get(kind)) else None

    def forget(self, kind: object) -> None:
        self._kinds.pop(kind, None)
