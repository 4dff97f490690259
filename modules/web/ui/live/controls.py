"""What controls.html draws, and the control for each setting of the schema."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args, get_origin

from ....config.controls import Schema
from ....config.store import validated
from ....contracts.errors import BadInput
from .fields import AS_IT_IS, Codec, Field, FieldPath

Kind = Literal["text", "number", "slider", "checkbox", "radio", "select", "order"]


@dataclass(frozen=True)
class Widget:
    kind: Kind
    path: FieldPath
    label: str
    value: Any
    help: str = ""
    id: str | None = None
    lines: int = 1
    placeholder: str = ""
    options: Mapping[Any, str] = field(default_factory=dict)  # each value's label
    # A slider's. A legal value may lie beyond its ends.
    ends: tuple[float, float] = (0, 1)
    step: float = 1
    default: float | None = None


def _number(typed: Any) -> float:
    try:
        return int(number) if (number := float(typed)).is_integer() else number
    except TypeError, ValueError:
        raise BadInput("Type a number.") from None


def _whole_number(typed: Any) -> int:
    if not isinstance(number := _number(typed), int):
        raise BadInput("Type a whole number.")
    return number


NUMBER, WHOLE_NUMBER = Codec(parse=_number), Codec(parse=_whole_number)


def setting_widgets(values: Schema, section: str, path: FieldPath) -> list[Widget]:
    """Each one's path is `path` and its key."""
    keys = [key for key, control in values.controls().items() if control.section == section]
    return [_setting_widget(values, key, (*path, key)) for key in keys]


def setting_field(values: Schema, key: str, update: Callable[..., None]) -> Field:
    codec = _codec(values, key)

    def parse(typed: Any) -> Any:
        return validated(type(values), {key: codec.parse(typed)})[key]

    return Field(getattr(values, key), lambda value: update(**{key: value}), replace(codec, parse=parse))


def _setting_widget(values: Schema, key: str, path: FieldPath) -> Widget:
    control, definition = values.controls()[key], type(values).model_fields[key]
    kind, default = definition.annotation, definition.default
    widget = Widget("text", path, control.label, _codec(values, key).show(getattr(values, key)), control.help, key)
    if control.choices:
        is_order = get_origin(kind) is list
        options = dict(zip(default if is_order else get_args(kind), control.choices, strict=True))
        return replace(widget, kind="order" if is_order else "radio", options=options)
    if control.step:
        bounds = {end: getattr(note, end) for note in definition.metadata for end in ("ge", "le") if hasattr(note, end)}
        ends = (bounds["ge"], control.slider_end or bounds["le"])
        return replace(widget, kind="slider", ends=ends, step=control.step, default=default)
    if kind in (bool, int, float):
        return replace(widget, kind="checkbox" if kind is bool else "number")
    return replace(widget, lines=min(control.lines, 2) if get_origin(kind) is list else control.lines)


def _codec(values: Schema, key: str) -> Codec:
    control, kind = values.controls()[key], type(values).model_fields[key].annotation
    if kind in (int, float):
        return NUMBER
    if control.choices or get_origin(kind) is not list:
        return AS_IT_IS
    if control.lines == 1:
        return Codec(show=lambda items: ", ".join(map(str, items)))
    line_break = r"\n" if control.multiline_items else "\n"
    return Codec(
        lambda items: "\n".join(item.replace("\n", line_break) for item in items),
        lambda text: [line.replace(line_break, "\n") for line in text.splitlines() if line],
    )
