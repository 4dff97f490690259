"""A part of the page that the server draws. Each browser tab has its own of each."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, ClassVar

from pydantic import ValidationError, validate_call

from ....contracts.errors import BadInput
from ...services import Services
from .fields import Field, FieldPath
from .templates import Slots

OUT_OF_DATE = "This page is out of date; reload it."


def command[Method: Callable[..., Any]](method: Method) -> Method:
    """The page may call it, with arguments of the annotated types. An iterator is sent piece by piece."""
    checked = validate_call(method)
    vars(checked)["parameters"] = frozenset(inspect.signature(method).parameters)
    return checked


class Screen:
    # Of its folder, which has its frame.html and its slots.html.
    name: ClassVar[str]

    def __init__(self, services: Services) -> None:
        self._services = services
        self._slots = Slots(f"{self.name}/slots.html")

    def changes(self) -> dict[str, Any]:
        """What the tab needs to catch up. It hands what is under "resume" to `resume` when it connects again."""
        raise NotImplementedError

    def field(self, path: FieldPath) -> Field:
        raise BadInput(OUT_OF_DATE)

    def close(self) -> None:
        """The tab is gone."""

    def perform(self, name: str, arguments: Mapping[str, Any]) -> object:
        """A button sends all that is known where it stands, such as its message and its chat."""
        method: Any = getattr(self, name, None)
        if not hasattr(method, "parameters"):
            raise BadInput(OUT_OF_DATE)
        try:
            return method(**{key: value for key, value in arguments.items() if key in method.parameters})
        except ValidationError as error:
            raise BadInput(OUT_OF_DATE) from error

    @command
    def resume(self) -> None:
        """The first command of a connection."""

    @command
    def redraw(self) -> None:
        """The screen has come into view, or left it."""

    @command
    def save_field(self, path: FieldPath, value: Any, seen: list[Any] | None = None, fallback: Any = None) -> None:
        with nullcontext() if seen is None else self._services.editing:
            self.field(path).edit(value, seen, fallback)
