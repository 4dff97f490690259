"""One reply from any backend: stop strings, counts, timing and the log line."""

import logging
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..contracts.generation import Cancel, Done, FinishReason, Request, ScoredPrompt, Started, Token
from ..contracts.models import Backend
from .stop_strings import StopFilter

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    reason: FinishReason
    prompt_tokens: int
    cached_tokens: int
    new_tokens: int


ReplyEvent = ScoredPrompt | Token | Finished


def choose_seed(wanted: int | None) -> int:
    return secrets.randbelow(1 << 31) if wanted is None or wanted < 0 else wanted


def write_reply(
    backend: Backend, request: Request, stop_strings: Sequence[str], cancel: Cancel
) -> Iterator[ReplyEvent]:
    """Yield the reply's tokens, then one Finished. No part of a stop string is ever yielded."""
    stops = StopFilter(stop_strings)
    started, cached_tokens, new_tokens = time.perf_counter(), 0, 0
    reason: FinishReason = "stop"
    try:
        for event in backend.generate(request, cancel):
            match event:
                case Started():
                    started, cached_tokens = time.perf_counter(), event.cached_tokens
                case ScoredPrompt():
                    yield event
                case Token():
                    new_tokens += 1
                    yield from stops.add(event)
                    if stops.stopped:
                        break  # dropping the backend's iterator ends its work
                case Done():
                    reason = event.reason
    except Exception:
        yield from stops.flush()
        raise
    yield from stops.flush()

    seconds = time.perf_counter() - started
    log.info(
        "Output generated in %.2f seconds (%.2f tokens/s, %d tokens, context %d, seed %d)",
        *(seconds, new_tokens / max(seconds, 1e-6), new_tokens, len(request.ids), request.seed),
    )
    yield Finished(reason, len(request.ids), cached_tokens, new_tokens)


def without_label(events: Iterator[ReplyEvent], label: str = "") -> Iterator[ReplyEvent]:
    """The space after "[/INST]" belongs to the format, as does a `label` such as "Odo:" that examples have taught."""
    held: list[Token] = []
    text, last = "", []
    for event in events:
        if not isinstance(event, Token):
            last.append(event)
            break
        held.append(event)
        if not f"{label} ".startswith((text := text + event.text).removeprefix(" ")):
            break
    unwanted = len(text) - len(re.sub(f"^ ?({re.escape(label)} ?)?" if label else "^ ", "", text))
    for token in held:
        yield replace(token, text=token.text[max(unwanted, 0) :])
        unwanted -= len(token.text)
    yield from last
    yield from events
