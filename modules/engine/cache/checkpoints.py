"""Where later prompts are likely to part from this one. Layers that cannot rewind keep what they need there."""

from collections.abc import Collection

from ...contracts.generation import Request
from .block_manager import Match

# A template's opening of a reply is no longer than this.
OPENING_TOKENS = 16
# Each checkpoint splits a step in two, which costs more than prefilling so few tokens again.
GAP_TOKENS = 8


def checkpoints_for(request: Request, match: Match, end_ids: Collection[int]) -> tuple[int, ...]:
    """Where lore and notes begin, where the last prompt parted, and before the newest message and the reply."""
    length = len(request.ids)
    turns = [index + 1 for index, token in enumerate(request.ids[:-1]) if token in end_ids][-2:]
    if not turns or turns[-1] < length - OPENING_TOKENS:
        turns.append(length - OPENING_TOKENS)
    places = sorted({request.stable_tokens or 0, match.shared_tokens, *turns})
    checkpoints = [match.cached_tokens]
    for place in places:
        if checkpoints[-1] + GAP_TOKENS <= place < length:
            checkpoints.append(place)
    # Regenerate starts beyond most of them, but an edit or the next turn still needs their windows.
    return (*(place for place in places if place < match.cached_tokens), *checkpoints)
