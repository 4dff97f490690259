"""Tokenizes a long text a piece at a time. Taken whole, it costs a tokenizer 270 MB for a million characters."""

from collections.abc import Callable, Iterator, Sequence

from ..contracts.errors import PromptTooLong
from ..contracts.tokens import shared_length

PIECE_CHARACTERS = 1 << 18
# Each piece is read after the end of the one before, so that a word on the seam gets its usual tokens.
OVERLAP_CHARACTERS = 1 << 10
MAX_TOKENS = 1 << 22


def pieces_of(text: str) -> Iterator[str]:
    return (text[start : start + PIECE_CHARACTERS] for start in range(0, len(text), PIECE_CHARACTERS))


def encode_in_pieces(encode: Callable[[str], list[int]], text: str) -> list[int]:
    """The tokens of the whole text; only an unbroken run that is longer than the overlap may be split otherwise."""
    pieces = pieces_of(text)
    ids = encode(before := next(pieces, ""))
    for piece in pieces:
        overlap = before[-OVERLAP_CHARACTERS:]
        alone, joined = encode(overlap), encode(overlap + piece)
        shared = shared_length(alone, joined)
        seam = len(ids) - (len(alone) - shared)
        if ids[seam:] == alone[shared:]:
            ids[seam:] = joined[shared:]
        else:
            ids += encode(piece)[len(encode("")) :]
        if len(ids) > MAX_TOKENS:
            raise PromptTooLong(f"The text has more than {MAX_TOKENS:,} tokens; send it in parts.")
        before = piece
    return ids


def batches_of(texts: Sequence[str]) -> Iterator[list[str]]:
    """In order, each about as long as a piece. A text that is longer than that comes alone."""
    batch: list[str] = []
    characters = 0
    for text in texts:
        if batch and characters + len(text) > PIECE_CHARACTERS:
            yield batch
            batch, characters = [], 0
        batch.append(text)
        characters += len(text)
    if batch:
        yield batch
