"""Keeps a control token that somebody typed as text: a seam goes into it, and the prompt is tokenized seam by seam."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

SEAM = "\U000f0000"  # a private-use character
# How control tokens are spelt, for servers that do not list theirs.
CONTROL_SHAPE = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")

# gpt-oss's harmony format. <|end|> closes one channel of a reply, though other families end their turn with it.
HARMONY_ENDS = ("<|return|>", "<|call|>")
HARMONY_MARKERS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")

# A text -> control tokens, among which are all that it holds.
FindControls = Callable[[str], Collection[str]]


def with_seams(value: Any, find_controls: FindControls) -> Any:
    """`value` is a text, or JSON data whose every key and text is treated."""
    value = _map_texts(value, lambda text: text.replace(SEAM, ""))
    everything = "\n".join(_texts_in(value))
    if not (typed := [control for control in find_controls(everything) if len(control) > 1 and control in everything]):
        return value
    first_character = re.compile(f"(?={'|'.join(map(re.escape, typed))}).", re.DOTALL)
    return _map_texts(value, lambda text: first_character.sub(rf"\g<0>{SEAM}", text))


def tokenize_around_seams(text: str, tokenize: Callable[[str], list[int]]) -> list[int]:
    first, *others = text.split(SEAM)
    ids = tokenize(first)
    # SentencePiece puts a space before a text, so a line break takes that place and is cut off.
    lead = tokenize("\n") if others else []
    for piece in others:
        led = tokenize(f"\n{piece}")
        ids += led[len(lead) :] if led[: len(lead)] == lead else tokenize(piece)
    return ids


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {_map_texts(key, change): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts_in(item)
