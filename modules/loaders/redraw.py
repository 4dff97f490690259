"""Banned words on a server that can only ban tokens, and only for a whole request."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace

from ..contracts.generation import Done, Event, Request, Started, Token
from ..engine.banned_words import BannedWords

# Events that come at once, and the ids of their tokens.
Piece = tuple[list[Event], list[int]]


def avoiding_banned_words(request: Request, stream: Callable[[Request], Generator[Piece]]) -> Iterator[Event]:
    """Where a token would complete a banned word, the server is asked again from there, with that token banned.

    Once another has taken its place it is asked once more, to lift the ban. Its cache makes both cheap.
    """
    banned_words, sampling = BannedWords(request.sampling.banned_words), request.sampling
    attempt, text, written = request, "", 0
    ids = list(request.ids)
    ruled_out: list[int] = []
    while written < request.max_new_tokens:
        with closing(stream(attempt)) as pieces:
            for events, new_ids in pieces:
                tokens = [event for event in events if isinstance(event, Token)]
                longer = text + "".join(token.text for token in tokens)
                if banned_words.completed(text, longer):
                    ruled_out.append(new_ids[-1])
                    break
                yield from (event for event in events if attempt is request or not isinstance(event, Started))
                if any(isinstance(event, Done) for event in events):
                    return
                text, written = longer, written + len(tokens)
                ids += new_ids
                if ruled_out and tokens:
                    ruled_out.clear()
                    break
        attempt = replace(
            request,
            ids=list(ids),
            max_new_tokens=request.max_new_tokens - written,
            seed=(request.seed + written) % (1 << 31),  # the same seed would throw the same dice again
            sampling=replace(sampling, custom_token_bans=(*sampling.custom_token_bans, *ruled_out)),
        )
    yield Done("length")
