"""One reply from any backend, as a stream of parts."""

from .constraints import Constraint, ForcedCall, JsonAnswer
from .events import Delta, Finished, ReplyEvent
from .plan import ReplyPlan, TokenBudget, choose_seed
from .stages import write_reply
from .written_ahead import WrittenAhead

__all__ = [
    "Constraint",
    "Delta",
    "Finished",
    "ForcedCall",
    "JsonAnswer",
    "ReplyEvent",
    "ReplyPlan",
    "TokenBudget",
    "WrittenAhead",
    "choose_seed",
    "write_reply",
]
