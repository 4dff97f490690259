"""Banned words on a server that can only ban tokens, and only for a whole request."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from ...contracts.generation import Done, Event, Request, Started, Token
from ...engine.sampling.banned_words import BannedWords, sampling_for


class Piece(NamedTuple):
    """Events that come at once."""

    events: Sequence[Event]
    ids: Sequence[int] = ()  # tokens that spell their text
    drawn: Sequence[int] = ()  # the last token that the model chose, to be banned if need be


def avoiding_banned_words(
    request: Request, stream: Callable[[Request], Generator[Piece]], decode: Callable[[Sequence[int]], str]
) -> Iterator[Event]:
    """Where a token would complete a banned word, the server is asked again from there, with that token banned.

    Once another has taken its place it is asked once more, to lift the ban. Its cache makes both cheap.
    """
    sampling = sampling_for(request)
    request = replace(request, sampling=sampling)
    # Under a schema, a reply that is asked for again would begin its JSON anew.
    banned_words = BannedWords(() if request.json_schema else sampling.banned_words)
    attempt, ids, written = request, list(request.ids), 0
    text = decode(ids[-banned_words.reach :]) if banned_words else ""  # a reply may go on in mid-phrase
    ruled_out: set[int] = set()
    while written < request.max_new_tokens:
        with closing(stream(attempt)) as pieces:
            for events, new_ids, drawn in pieces:
                tokens = [event for event in events if isinstance(event, Token)]
                longer = text + "".join(token.text for token in tokens)
                if banned_words.completed(text, longer) and not ruled_out.issuperset(drawn):
                    ruled_out.update(drawn)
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
