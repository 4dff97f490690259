"""Tells by its shape what a file holds, and reads it. Nothing is stored yet."""

import re
from dataclasses import replace
from pathlib import Path

from ..contracts.errors import BadInput
from ..conversation.characters import Character, pictures
from ..conversation.characters.books import is_lorebook, read_lorebook
from ..conversation.characters.cards import is_card, read_card, read_card_file
from ..conversation.characters.documents import DOCUMENTS, read_document, read_text
from ..conversation.lorebook import Lorebook
from .chats import Log, is_pairs, read_lines, read_pairs
from .presets import Preset, is_preset, parse_assignments, read_preset
from .settings import Preferences, is_model_settings, is_settings, read_model_settings, read_settings

Item = Character | Lorebook | Log | Preset | Preferences

_NOT_RECOGNISED = "It is not a character card, chat, lorebook, preset or settings file that Longtalk knows."
_DATE_IN_A_NAME = re.compile(r"\d{4}-?\d\d?-?\d|_persistent$")


def read_item(path: Path, reply_tokens: int) -> Item:
    suffix = path.suffix.lower()
    if suffix in (".charx", *pictures.SUFFIXES):
        return read_card_file(path)
    if suffix == ".jsonl":
        return _titled(read_lines(read_text(path)), path)
    if suffix == ".txt":
        document = parse_assignments(read_text(path))
        if not is_preset(document):
            raise BadInput("A text file can be imported only as a preset, with lines such as temperature=0.7.")
        return read_preset(document)
    if suffix in (*DOCUMENTS, ".lorebook", ".settings"):
        return _from_document(path, reply_tokens)
    raise BadInput(
        "Longtalk imports PNG, WebP, CHARX, JSON, JSONL, YAML, .lorebook and .txt files, and folders; "
        "unpack archives first."
    )


def _from_document(path: Path, reply_tokens: int) -> Item:
    """The order matters: settings hold a greeting and samplers, and lorebooks a description."""
    document = read_document(path)
    if is_lorebook(document):
        return read_lorebook(document, path.stem)
    if is_pairs(document):
        return _titled(read_pairs(document), path)
    if is_settings(document) and not _is_named_card(document):
        return read_settings(document, reply_tokens)
    if is_preset(document) and not _is_named_card(document):
        return read_preset(document)
    if is_card(document):
        return read_card(document, path.stem)
    if is_model_settings(document):
        return read_model_settings(document)
    raise BadInput(_NOT_RECOGNISED)


def _is_named_card(document: dict[str, object]) -> bool:
    return is_card(document) and bool({"name", "char_name", "data"} & document.keys())


def _titled(log: Log, path: Path) -> Log:
    """After its file if someone named that, and otherwise after the user's first words."""
    opening = next((said.versions[said.chosen] for said in log.chat.messages if said.role == "user"), "")
    title = opening if opening.strip() and _DATE_IN_A_NAME.search(path.stem) else path.stem
    return replace(log, chat=replace(log.chat, title=title))
