"""Lorebooks as Longtalk, Tavern cards, SillyTavern, NovelAI, Agnai and Risu write them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....contracts.errors import BadInput
from ..lorebook import Lorebook, LoreEntry, SelectiveLogic
from .fields import Fields

_KEYS, _CONTENT = ("keys", "key", "keywords"), ("content", "text", "entry")
# SillyTavern's settings for an entry, which a card keeps under `extensions`, and their names in its own files.
_EXTENSIONS = {
    "selectiveLogic": "selectiveLogic",
    "case_sensitive": "caseSensitive",
    "match_whole_words": "matchWholeWords",
    "scan_depth": "scanDepth",
    "exclude_recursion": "excludeRecursion",
    "prevent_recursion": "preventRecursion",
}


def is_lorebook(document: Any) -> bool:
    if isinstance(document, list):
        return any(isinstance(entry, dict) and {"keys", "key"} & entry.keys() for entry in document)
    return isinstance(document, dict) and (
        "entries" in document or document.get("spec") == "lorebook_v3" or document.get("type") == "risu"
    )


def has_foreign_entries(document: Any) -> bool:
    """Files of every kind have `entries`. These have neither keys nor content."""
    entries = Fields(document, "The lorebook").items("entries") if isinstance(document, dict) else []
    return bool(entries) and not any(isinstance(one, dict) and one.keys() & {*_KEYS, *_CONTENT} for one in entries)


def read_lorebook(document: Any, name: str = "") -> Lorebook:
    book = Fields({"entries": document} if isinstance(document, list) else document, "The lorebook")
    if book.take("spec") == "lorebook_v3":
        book = book.part("data")
    book.take("originalData")  # SillyTavern's second copy of every entry
    entries = [entry for entry in book.items("entries", "data") if entry is not None]
    depth = book.number("scan_depth", "scanDepth")
    return Lorebook(
        name=book.text("name").strip() or name,
        entries=tuple(_read_entry(entry, number) for number, entry in enumerate(entries, 1)),
        scan_depth=Lorebook.scan_depth if depth is None else depth,
        recursive=book.flag("recursive", "recursive_scanning", "recursiveScanning"),
        origin=book.text("origin"),
        other_fields=book.part("other_fields").rest | book.rest,
    )


def as_one_book(books: Sequence[Lorebook]) -> Lorebook:
    """A card has room for one. Each entry takes along what its own book said of scan depth and recursion."""
    whole = replace(books[0], recursive=any(book.recursive for book in books), id="", origin="")

    def moved(entry: LoreEntry, book: Lorebook) -> LoreEntry:
        if entry.scan_depth is None and book.scan_depth != whole.scan_depth:
            entry = replace(entry, scan_depth=book.scan_depth)
        return replace(entry, exclude_recursion=True) if whole.recursive and not book.recursive else entry

    return replace(whole, entries=tuple(moved(entry, book) for book in books for entry in book.entries))


def as_card_book(book: Lorebook) -> dict[str, Any]:
    return {
        "extensions": {},
        **book.other_fields,
        "name": book.name,
        "scan_depth": book.scan_depth,
        "recursive_scanning": book.recursive,
        # SillyTavern files entries under their ids, so two with one id would become one.
        "entries": [_as_card_entry(entry) | {"id": number} for number, entry in enumerate(book.entries)],
    }


def _read_entry(document: Any, number: int) -> LoreEntry:
    entry = Fields(document, f"Lorebook entry {number}")
    is_sillytavern = "uid" in entry.rest
    extensions, kept = entry.part("extensions"), entry.part("other_fields")
    kept_extensions = kept.part("extensions")
    activation = _take_activation(entry, extensions, kept, kept_extensions)
    for name, own_name in _EXTENSIONS.items():
        values = [extensions.take(name), entry.take(own_name), entry.take(name)]
        entry.rest[name] = next((value for value in values if value is not None), None)
    entry.take("id", "uid")
    order, is_disabled = entry.number("order", "insertion_order", "insertorder", "weight"), entry.flag("disable")
    return LoreEntry(
        keys=entry.words(*_KEYS),
        content=entry.text(*_CONTENT),
        title=entry.text("title", "comment", "displayName") or str(entry.rest.get("name") or ""),
        enabled=entry.flag("enabled", "enable", default=True) and not is_disabled,
        constant=entry.flag("constant", "forceActivation", "alwaysActive"),
        secondary_keys=entry.words("secondary_keys", "keysecondary", "secondkey"),
        selective=entry.flag("selective", default=True),
        needs=_needs(entry, number),
        case_sensitive=entry.flag("case_sensitive"),
        whole_words=entry.flag("whole_words", "match_whole_words", default=True),
        scan_depth=entry.number("scan_depth"),
        order=LoreEntry.order if order is None else order,
        priority=entry.number("priority"),
        exclude_recursion=entry.flag("exclude_recursion"),
        prevent_recursion=entry.flag("prevent_recursion"),
        other_fields=_leftovers(kept.rest, kept_extensions.rest)
        | _leftovers(entry.rest, extensions.rest, is_sillytavern),
        **activation,
    )


def _take_activation(*sources: Fields) -> dict[str, Any]:
    """The first release kept these unread under `other_fields`, so a value that makes no sense must not be a fault."""
    names = ("probability", "useProbability", "groups", "group", "delay")
    taken = {name: source.rest.pop(name) for source in sources[::-1] for name in names if name in source.rest}
    activation = Fields(taken, "")
    try:
        probability = activation.number("probability") if activation.flag("useProbability", default=True) else None
        values = {
            "probability": probability,
            "groups": activation.words("groups", "group"),
            "delay": activation.number("delay"),
        }
    except BadInput:
        return {}
    return {name: value for name, value in values.items() if value is not None}


def _needs(entry: Fields, number: int) -> SelectiveLogic:
    word, logic = entry.text("needs"), entry.number("selectiveLogic")
    if word and word not in list(SelectiveLogic):
        raise BadInput(f"Lorebook entry {number}: `needs` should be one of: {', '.join(SelectiveLogic)}.")
    return SelectiveLogic(word) if word else dict(enumerate(SelectiveLogic)).get(logic or 0, SelectiveLogic.ANY)


def _leftovers(rest: dict[str, Any], extensions: dict[str, Any], is_sillytavern: bool = False) -> dict[str, Any]:
    if is_sillytavern:  # a card has these under `extensions`
        rest, extensions = {}, rest | extensions
    return rest | ({"extensions": extensions} if extensions else {})


def _as_card_entry(entry: LoreEntry) -> dict[str, Any]:
    return {
        "use_regex": False,
        **entry.other_fields,
        **({} if entry.priority is None else {"priority": entry.priority}),
        "keys": entry.keys,
        "secondary_keys": entry.secondary_keys,
        "comment": entry.title,
        "content": entry.content,
        "enabled": entry.enabled,
        "constant": entry.constant,
        "selective": entry.selective,
        "case_sensitive": entry.case_sensitive,
        "insertion_order": entry.order,
        "extensions": {
            **Fields(entry.other_fields.get("extensions"), "A lorebook entry's `extensions`").rest,
            "selectiveLogic": list(SelectiveLogic).index(entry.needs),
            "case_sensitive": entry.case_sensitive,
            "match_whole_words": entry.whole_words,
            "scan_depth": entry.scan_depth,
            "exclude_recursion": entry.exclude_recursion,
            "prevent_recursion": entry.prevent_recursion,
            "probability": entry.probability,
            "useProbability": True,
            "group": ", ".join(entry.groups),
            "delay": entry.delay,
        },
    }
