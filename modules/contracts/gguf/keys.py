"""The keys of a GGUF header."""

import math
from collections.abc import Container, Mapping
from typing import Any

from ..families.config import Unsupported


class Keys:
    """Notes which keys were understood. Any other might change the computation."""

    def __init__(self, metadata: Mapping[str, Any], tensors: Container[str] = ()) -> None:
        self.tensors = tensors  # a few settings show only in which of them a file has
        self._metadata, self._unread = metadata, set(metadata)

    def get(self, key: str, default: Any = None) -> Any:
        self._unread.discard(key)
        return self._metadata.get(key, default)

    def size(self, key: str, default: int | None = None) -> int:
        if type(value := self.get(key, default)) is not int or value <= 0:
            raise self.odd(key)
        return value

    def number(self, key: str, default: float | None = None) -> float:
        if type(value := self.get(key, default)) not in (int, float) or not 0 < value < math.inf:
            raise self.odd(key)
        return float(value)

    def per_block(self, key: str, blocks: int, default: Any = None) -> list[int]:
        """The file may have one value for all."""
        values = self.get(key, default)
        values = list(values[:blocks]) if isinstance(values, tuple | list) else [values] * blocks
        if len(values) < blocks or not all(isinstance(value, int) and value >= 0 for value in values):
            raise self.odd(key)
        return values

    def expect(self, key: str, value: object) -> None:
        """It may be left out."""
        if self.get(key, value) != value:
            raise self.odd(key)

    def odd(self, key: str) -> Unsupported:
        if key not in self._metadata:
            return Unsupported(f"its header lacks {key}")
        return Unsupported(f"its header sets {key[:80]} to {str(self._metadata[key])[:40]}")

    def unread(self) -> list[str]:
        return sorted(self._unread)
