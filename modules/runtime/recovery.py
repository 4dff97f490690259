"""What to do after a worker has failed: start it again, with less memory if that was the cause."""

import time
from dataclasses import dataclass, field, replace

from ..contracts.errors import OutOfMemory, WorkerFault
from ..contracts.models import ModelSpec
from ..contracts.plan import Wishes, is_card

MAX_RESTARTS = 2
# Faults that are further apart than this are not the same fault repeating.
FORGET_AFTER_SECONDS = 600
CARD_SHARE = 0.85
MIN_CONTEXT_TOKENS = 512


@dataclass(frozen=True)
class Recovery:
    """The faults since the user last loaded this model, and the cuts that were made because of them."""

    times: tuple[float, ...] = ()
    cuts: dict[str, object] = field(default_factory=dict)
    words: str | None = None

    def applied_to(self, wishes: Wishes) -> Wishes:
        return replace(wishes, **self.cuts)  # type: ignore[arg-type]

    def after(self, fault: WorkerFault, spec: ModelSpec) -> "Recovery | None":
        """None if trying again would only repeat the fault."""
        now = time.monotonic()
        times = (*(then for then in self.times if now - then < FORGET_AFTER_SECONDS), now)
        if len(times) > MAX_RESTARTS:
            return None
        if not isinstance(fault, OutOfMemory):
            return Recovery(times, self.cuts, f"{fault} It was started again.")

        cuts: dict[str, object]
        if spec.plan and fault.on_card:
            usage = spec.plan.usage
            sizes = (
                int(usage[card].total * CARD_SHARE) if card in usage else 0 for card in filter(is_card, spec.plan.free)
            )
            cuts, change = {"gpu_bytes": tuple(sizes)}, "fewer layers on the graphics card"
        else:
            held = min(
                spec.wishes.reserve_tokens,
                spec.plan.context_tokens if spec.plan else spec.wishes.context_tokens or 1 << 30,
            )
            shorter = max(min(held, MIN_CONTEXT_TOKENS), held // 2)
            cuts, change = {"context_tokens": shorter}, f"room for {shorter:,} tokens"
        return Recovery(
            times, self.cuts | cuts, f"{fault} It was started again with {change}; press Load to undo that."
        )
