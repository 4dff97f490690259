"""The pipe between the server and its worker. Both ends are ours, so messages are pickles."""

import pickle
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

# Served beside the model's own thread, so that they never wait for a reply to be written.
TOKENIZER_METHODS = frozenset({"render", "encode", "count", "decode"})


@dataclass(frozen=True)
class Call:
    id: int
    method: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Abandon:
    """Nobody waits for this call any longer."""

    id: int


@dataclass(frozen=True)
class Ping:
    """The worker sends it straight back."""


@dataclass(frozen=True)
class Answer:
    """A call's events come first; its result, or the error that it raised, is the last answer."""

    id: int
    value: Any
    last: bool


@dataclass(frozen=True)
class Question:
    """An event by which a call asks its caller something: the arguments for `Request.adjust_logits`."""

    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Response:
    id: int
    value: Any


class Wire:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._sending = threading.Lock()

    def send(self, message: Call | Abandon | Answer | Response | Ping) -> None:
        """Safe from any thread. A closed pipe is noticed by whoever receives."""
        data = pickle.dumps(message)
        with self._sending:
            try:
                self._outgoing.write(data)
                self._outgoing.flush()
            except (OSError, ValueError):
                return

    def receive(self) -> Iterator[Any]:
        """Yield messages until the other side goes away."""
        while True:
            try:
                yield pickle.load(self._incoming)
            except (EOFError, OSError, pickle.UnpicklingError):
                return
