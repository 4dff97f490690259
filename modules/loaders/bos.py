"""Some templates write the token that begins a text, some leave it out, and some indent it."""

from collections.abc import Callable, Sequence

# How many tokens of stray white space may come before a template's own BOS.
INDENT_TOKENS = 8


def with_one_bos(ids: list[int], bos: int | None, decode: Callable[[Sequence[int]], str]) -> list[int]:
    """`bos` is None for models whose tokenizer adds none; then the text alone decides."""
    if bos is None:
        return ids
    start = 0
    for index, token in enumerate(ids[:INDENT_TOKENS]):
        if token == bos:
            if decode(ids[start:index]).strip():
                break
            start = index + 1
    return [bos, *ids[start:]]
