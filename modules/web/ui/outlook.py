"""The prompt that a meter describes."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...contracts.errors import LongtalkError
from ...conversation.prompts import Prompt


@dataclass(frozen=True)
class Outlook:
    """A prompt, or the reason why there can be none."""

    prompt: Prompt | None = None
    problem: str | None = None
    causes: tuple[object, ...] = field(default=(), compare=False)

    def given(self, causes: tuple[object, ...], build: Callable[[], Prompt | None]) -> "Outlook":
        """It is built again only if something that it depends on has changed, and not for each token."""
        if causes == self.causes:
            return self
        try:
            return Outlook(build(), causes=causes)
        except LongtalkError as error:
            return Outlook(problem=str(error), causes=causes)
