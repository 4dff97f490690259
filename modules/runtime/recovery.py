"""What to do after a worker has failed: start it again, with less memory if that was the cause."""

import time
from dataclasses import dataclass, replace
from typing import Self

from ..contracts.errors import OutOfMemory, WorkerFault
from ..contracts.models import ModelSpec
from ..contracts.plan import Usage, Wishes, is_card

MAX_RESTARTS = 2
# Faults that are further apart than this are not the same fault repeating.
FORGET_AFTER_SECONDS = 600
CARD_SHARE = 0.85
MIN_CONTEXT_TOKENS = 512


@dataclass(frozen=True)
class Recovery:
    """The faults since the user last loaded this model, and the cuts that were made because of them."""

    times: tuple[float, ...] = ()
    gpu_bytes: tuple[int, ...] | None = None
    context_tokens: int | None = None
    words: str | None = None

    def applied_to(self, wishes: Wishes) -> Wishes:
        gpu_bytes, context_tokens = self.gpu_bytes or wishes.gpu_bytes, self.context_tokens or wishes.context_tokens
        return replace(wishes, gpu_bytes=gpu_bytes, context_tokens=context_tokens)

    def after(self, fault: WorkerFault, spec: ModelSpec) -> Self | None:
        """None if trying again would only repeat the fault."""
        now, plan = time.monotonic(), spec.plan
        times = (*(then for then in self.times if now - then < FORGET_AFTER_SECONDS), now)
        if len(times) > MAX_RESTARTS:
            return None
        if not isinstance(fault, OutOfMemory):
            return replace(self, times=times, words=f"{fault} It was started again.")

        words = f"{fault} It was started again with {{}}; press Load to undo that."
        if plan and fault.on_card:
            used = (plan.usage.get(card, Usage()).total for card in filter(is_card, plan.free))
            smaller = tuple(int(size * CARD_SHARE) for size in used)
            return replace(self, times=times, gpu_bytes=smaller, words=words.format("fewer layers on the card"))
        wanted = spec.wishes.reserve_tokens
        held = min(wanted, plan.context_tokens if plan else spec.wishes.context_tokens or wanted)
        shorter = max(min(held, MIN_CONTEXT_TOKENS), held // 2)
        return replace(self, times=times, context_tokens=shorter, words=words.format(f"room for {shorter:,} tokens"))
