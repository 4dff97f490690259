"""Read-ahead: prefills the beginning of the next prompt before the user has sent it."""

import threading
from collections.abc import Callable
from contextlib import suppress

from ..contracts.errors import LongtalkError
from ..contracts.models import Backend
from ..contracts.tokens import shared_length

PromptIfSaid = Callable[[str], list[int]]

# Where old turns would leave if the chat grew by this share, the window after that step is prefilled too.
GROWTH_SHARE = 1 / 8
# A later window that differs from the next one by less than this share is not such a step.
STEP_SHARE = 1 / 4


class ReadAhead:
    def __init__(self, backend: Backend, is_wanted: Callable[[], bool]) -> None:
        self._backend, self._is_wanted = backend, is_wanted
        self._superseded = threading.Event()
        self._lock = threading.Lock()

    def expect(
        self, prompt_if_said: PromptIfSaid, typed: str = "", *, more_tokens: int = 1, after_seconds: float = 0
    ) -> None:
        """The next message will be `typed` and about `more_tokens`. Returns at once.

        A real request, or a later call, ends the prefill.
        """
        with self._lock:
            self._superseded.set()
            superseded = self._superseded = threading.Event()

        def run() -> None:
            with suppress(LongtalkError):  # whatever is wrong, the real request will say so
                if not superseded.wait(after_seconds) and self._is_wanted():
                    self._prefill(prompt_if_said, typed, more_tokens, superseded)

        threading.Thread(target=run, daemon=True).start()

    def _prefill(self, prompt_if_said: PromptIfSaid, typed: str, more_tokens: int, superseded: threading.Event) -> None:
        next_prompt = _certain_part(prompt_if_said, typed, more_tokens)
        if not self._backend.prefill(next_prompt, superseded):
            return
        # A step means prefilling most of the window again, which may take the pauses of several turns.
        later = _certain_part(prompt_if_said, "", more_tokens + int(len(next_prompt) * GROWTH_SHARE))
        is_step = shared_length(later, next_prompt) < len(later) * (1 - STEP_SHARE)
        if is_step and self._backend.prefill(later, superseded, only_if_room=True):
            self._backend.prefill(next_prompt, superseded)


def _certain_part(prompt_if_said: PromptIfSaid, typed: str, more_tokens: int) -> list[int]:
    """Some templates rewrite earlier turns, so only whole prompts show what the next one starts with."""
    one, other = (prompt_if_said((typed + word * more_tokens).lstrip()) for word in (" a", " I"))
    return one[: shared_length(one, other)]
