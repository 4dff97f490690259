"""One reply from any backend, as a stream of parts."""

from .constraints import Constraint, ForcedCall, JsonAnswer
from .events import Delta, Finished, ReplyEvent
from .plan import ReplyPlan, TokenBudget, choose_seed
from .stages import write_reply

__all__ = [
    "Constraint",
    "Delta",
    "Finished",
    "ForcedCall",
    "JsonAnswer",
    "ReplyEvent",
    "ReplyPlan",
    "TokenBudget",
    "choose_seed",
    "write_reply",
]
