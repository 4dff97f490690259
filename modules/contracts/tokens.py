"""Comparing sequences of token ids."""

from collections.abc import Iterable, Sequence


def shared_length(ids: Sequence[int], others: Sequence[int]) -> int:
    """How many leading tokens the two have in common."""
    pairs = enumerate(zip(ids, others, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(ids), len(others)))


def searchable(ids: Iterable[int]) -> str:
    """One character a token, so that Python's fast string search finds runs of them."""
    return "".join(map(chr, ids))
