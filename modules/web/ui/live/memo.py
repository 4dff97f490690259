"""Something costly that a screen shows, which is not worked out again for each token."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ....contracts.errors import LongtalkError


@dataclass(frozen=True)
class Memo[T]:
    """A value, or the reason why there can be none."""

    value: T | None = None
    problem: str | None = None
    inputs: tuple[object, ...] | None = field(default=None, compare=False)

    def updated(self, inputs: tuple[object, ...], compute: Callable[[], T | None]) -> Memo[T]:
        if inputs == self.inputs:
            return self
        try:
            return Memo(compute(), inputs=inputs)
        except LongtalkError as error:
            return Memo(problem=str(error), inputs=inputs)
