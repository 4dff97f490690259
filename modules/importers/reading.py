"""Tells by its shape what a file holds, and reads it. Nothing is stored yet."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..contracts.errors import BadInput
from ..conversation.characters import Character
from ..conversation.characters.formats.cards import is_card, packed_card, read_card, without_wrapping
from ..conversation.characters.formats.documents import DOCUMENTS, as_text, code_block, parse_document, read_bytes
from ..conversation.characters.formats.lorebooks import has_foreign_entries, is_lorebook, read_lorebook
from ..conversation.characters.lorebook import Lorebook
from . import chats
from .chats import ChatLog
from .master_presets import MasterPreset, is_master_preset, read_master_preset
from .presets import Preset, is_preset, parse_assignments, read_preset
from .settings import ImportedSettings, is_model_settings, is_settings, read_model_settings, read_settings

Item = Character | Lorebook | ChatLog | Preset | ImportedSettings | MasterPreset

_NOT_RECOGNISED = "It is not a character card, chat, lorebook, preset or settings file that Longtalk knows."
_TEXT_SUFFIXES = (*DOCUMENTS, ".jsonl", ".lorebook", ".settings")
_DATE_IN_A_NAME = re.compile(r"\d{4}-?\d\d?-?\d|_persistent$")
_SIGNS_OF_A_TEMPLATE = frozenset(
    {"turn_template", "instruction_template", "end_of_turn", "input_sequence", "output_sequence", "story_string"}
)


def read_item(path: Path, reply_tokens: int) -> Item:
    """The suffix decides only which fault is named."""
    if path.is_file() and (card := packed_card(path)) is not None:
        return read_lorebook(card, path.stem) if is_lorebook(card) else read_card(card, path.stem)
    data, suffix, text = read_bytes(path), path.suffix.lower(), ""
    try:
        if chats.is_lines(text := as_text(data)):
            return _titled(chats.read_lines(text), path)
        return _from_document(without_wrapping(parse_document(text, suffix)), path, reply_tokens)
    except BadInput as error:
        block = code_block(text)
        if (suffix == ".jsonl" and text) or (block and chats.is_lines(block)):
            return _titled(chats.read_lines(block or text), path)
        if suffix in _TEXT_SUFFIXES or block or text.lstrip().startswith(("{", "[")):
            raise
        if is_preset(assignments := parse_assignments(text)):
            return read_preset(assignments)
        raise BadInput(f"{_NOT_RECOGNISED} If it is an archive, unpack it; if damaged, download it again.") from error


def _from_document(document: Any, path: Path, reply_tokens: int) -> Item:
    """The order matters: settings and chats hold a greeting, settings samplers, and lorebooks a description."""
    if is_lorebook(document) and not has_foreign_entries(document):
        return read_lorebook(document, path.stem)
    if chats.is_pairs(document):
        return _titled(chats.read_pairs(document), path)
    if chats.is_agnai_chat(document):
        return _titled(chats.read_agnai_chat(document), path)
    if chats.is_line_list(document):
        return _titled(chats.read_line_list(document), path)
    if is_master_preset(document):
        return read_master_preset(document, reply_tokens)
    if is_settings(document) and not _is_named_card(document):
        return read_settings(document, reply_tokens)
    if is_preset(document) and not _is_named_card(document):
        return read_preset(document)
    if _is_template(document):
        raise BadInput("This is an instruct or context template. Longtalk needs none: it uses each model's own.")
    if is_card(document):
        return read_card(document, path.stem)
    if is_model_settings(document):
        return read_model_settings(document)
    if isinstance(document, list) and any(map(is_card, document)):
        raise BadInput("It holds several characters; save each in a file of its own.")
    if isinstance(document, dict) and document.keys() & {"description", "context"}:
        raise BadInput(f"{_NOT_RECOGNISED} If it is meant as a character, give it a `greeting` or a `personality`.")
    raise BadInput(_NOT_RECOGNISED)


def _is_template(document: Any) -> bool:
    """text-generation-webui once saved a `turn_template` with its characters too, but those greet."""
    if not isinstance(document, dict) or document.get("greeting"):
        return False
    parts = [document, *(document.get(name) for name in ("instruct", "context"))]
    return any(isinstance(part, dict) and any(map(part.get, _SIGNS_OF_A_TEMPLATE)) for part in parts)


def _is_named_card(document: dict[str, object]) -> bool:
    return is_card(document) and bool({"name", "char_name", "data"} & document.keys())


def _titled(log: ChatLog, path: Path) -> ChatLog:
    """One without a title is called after its file if someone named that, and else after the user's first words."""
    if log.chat.title.strip():
        return log
    opening = next((message.versions[message.chosen] for message in log.chat.messages if message.role == "user"), "")
    title = opening if opening.strip() and _DATE_IN_A_NAME.search(path.stem) else path.stem
    return replace(log, chat=replace(log.chat, title=title))
