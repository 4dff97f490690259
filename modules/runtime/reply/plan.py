"""All that is decided about a reply before its first token."""

import secrets
from dataclasses import dataclass

from ...contracts.generation import Request
from ...parsing.parser import PLAIN, Rules, State


@dataclass(frozen=True)
class TokenBudget:
    total: int
    answer: int
    reasoning: int = 0

    @classmethod
    def within(cls, total: int, answer: int, reasoning: int, markup: int) -> TokenBudget:
        """However small the total, reasoning leaves some of it to the answer, and to the `markup` between them."""
        room = total - markup - min(answer, max(1, total // 4))
        return cls(total, min(answer, total), max(0, min(reasoning, room)))


@dataclass(frozen=True)
class ReplyPlan:
    request: Request  # its size is left to the budget
    budget: TokenBudget
    rules: Rules = PLAIN
    state: State = "text"
    expects_reasoning: bool = False


def choose_seed(wanted: int | None) -> int:
    return secrets.randbelow(1 << 31) if wanted is None or wanted < 0 else wanted
