"""Edits one of a character's lists, such as its greetings, an item at a time. A lorebook may have hundreds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any, Generic, TypeVar

import gradio as gr

from ...contracts.errors import LongtalkError
from ...conversation.characters import Character, Characters
from .controls import QUIET, Field, errors_as_toasts

Part = TypeVar("Part")


def save_edits(field: Field, characters: Characters, place: Sequence[Any], change: Callable[..., Character]) -> None:
    """`place` starts with the control that holds the character's id. `change` gets the others' values last."""

    def save(shown: Any, character_id: str, *where: Any) -> dict[str, Any]:
        try:
            characters.edit(character_id, lambda one: change(one, field.from_shown(shown), *where))
        except LongtalkError as error:  # often just a name that is being typed again, so no toast
            return gr.update(info=f"**Not saved.** {error}")
        return gr.update(info=field.component.info or "")

    field.component.input(save, [field.component, *place], field.component, trigger_mode="always_last", **QUIET)


@dataclass
class PartList(Generic[Part]):
    characters: Characters
    shown_id: gr.Textbox
    noun: str
    label: str
    info: str
    blank: Part
    read: Callable[[Character], tuple[Part, ...]]
    write: Callable[[Character, tuple[Part, ...]], Character]
    title: Callable[[Part], str]
    add_fields: Callable[[], Sequence[Field]]  # a field without a key holds the whole item

    def __post_init__(self) -> None:
        self._shown_index = gr.Number(0, precision=0, visible=False)
        # By character. A gr.State would make every tab hold a connection open.
        self._removed: dict[str, tuple[int, tuple[Part, ...]]] = {}
        with gr.Row(elem_classes="part-picker"):
            self._picker = gr.Dropdown([], label=self.label, info=self.info, interactive=True, filterable=False)
            add = gr.Button(f"Add {self.noun}", size="md", scale=0)
            self._remove = gr.Button(f"Remove {self.noun}", size="md", scale=0)
            self._undo = gr.Button("Put it back", size="md", scale=0, visible=False)
        with gr.Column(elem_classes="part") as self._body:
            self._fields = self.add_fields()

        place = [self.shown_id, self._shown_index]
        self._picker.change(self._pick, [*place, self._picker], self.components, trigger_mode="always_last", **QUIET)
        add.click(self._add, self.shown_id, self.components, **QUIET)
        self._remove.click(self._take_out, place, self.components, **QUIET)
        self._undo.click(self._put_back, self.shown_id, self.components, **QUIET)
        for field in self._fields:
            save_edits(field, self.characters, place, self._setter(field.key))
        boxes = [field.component for field in self._fields if isinstance(field.component, gr.Textbox)]
        gr.on([box.blur for box in boxes], self._retitle, self.shown_id, self._picker, **QUIET)

    @property
    def components(self) -> list[Any]:
        frame = [self._shown_index, self._picker, self._remove, self._undo, self._body]
        return [*frame, *(field.component for field in self._fields)]

    def showing(self, character: Character, index: int = 0) -> dict[Any, Any]:
        parts = self.read(character)
        index = max(min(index, len(parts) - 1), 0)
        part = parts[index] if parts else self.blank
        return {
            self._shown_index: index,
            self._picker: gr.update(choices=self._choices(parts), value=index if parts else None),
            self._remove: gr.update(interactive=bool(parts)),
            self._undo: gr.update(visible=False),
            self._body: gr.update(visible=bool(parts)),
            **{
                field.component: field.showing(getattr(part, field.key) if field.key else part)
                for field in self._fields
            },
        }

    def _choices(self, parts: Sequence[Part]) -> list[tuple[str, int]]:
        titles = (shorten(self.title(part)[:200], 70, placeholder="…") for part in parts)
        return [(f"{index + 1}. {title or f'New {self.noun}'}", index) for index, title in enumerate(titles)]

    def _setter(self, key: str) -> Callable[[Character, Any, int], Character]:
        def change(character: Character, value: Any, index: int) -> Character:
            parts: list[Any] = list(self.read(character))
            old: Any = parts[index] if index < len(parts) else self.blank  # another tab may have removed it
            parts[index : index + 1] = [replace(old, **{key: value}) if key else value]
            return self.write(character, tuple(parts))

        return change

    def _edit(self, character_id: str, change: Callable[[tuple[Part, ...]], tuple[Part, ...]]) -> Character:
        with errors_as_toasts():
            return self.characters.edit(character_id, lambda one: self.write(one, change(self.read(one))))

    def _current(self, character_id: str) -> Character:
        return self._edit(character_id, lambda parts: parts)

    def _pick(self, character_id: str, shown_index: int, index: int | None) -> dict[Any, Any]:
        return gr.skip() if index is None or index == shown_index else self.showing(self._current(character_id), index)

    def _retitle(self, character_id: str) -> dict[str, Any]:
        character = self.characters.get(character_id)
        return gr.update(choices=self._choices(self.read(character))) if character else gr.skip()

    def _add(self, character_id: str) -> dict[Any, Any]:
        character = self._edit(character_id, lambda parts: (*parts, self.blank))
        return self.showing(character, len(self.read(character)) - 1)

    def _take_out(self, character_id: str, index: int) -> dict[Any, Any]:
        self._removed[character_id] = index, self.read(self._current(character_id))[index : index + 1]
        character = self._edit(character_id, lambda parts: parts[:index] + parts[index + 1 :])
        return self.showing(character, index) | {self._undo: gr.update(visible=True)}

    def _put_back(self, character_id: str) -> dict[Any, Any]:
        index, removed = self._removed.pop(character_id, (0, ()))
        return self.showing(self._edit(character_id, lambda parts: parts[:index] + removed + parts[index:]), index)
