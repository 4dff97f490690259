"""Whether a model thinks before it answers, and how its template lets that be steered."""

from collections.abc import Callable, Mapping
from typing import Any

from ...parsing.families import ReasoningSyntax, may_think

SWITCH, EFFORTS = ("off", "on"), ("low", "medium", "high")


def _switched(is_on: bool) -> dict[str, Any]:
    return {"enable_thinking": is_on, "thinking": is_on}  # the second is DeepSeek's and Granite's


class Thinking:
    def __init__(self, prompt_with: Callable[[Mapping[str, Any]], str], template: str, syntax: ReasoningSyntax) -> None:
        usual, on, off = prompt_with({}), prompt_with(_switched(True)), prompt_with(_switched(False))
        self._has_switch = on != off
        self._has_efforts = prompt_with({"reasoning_effort": "low"}) != prompt_with({"reasoning_effort": "high"})
        # Without a switch, the block can still be opened or closed at the end of the prompt.
        self._needs_prefill = not (self._has_switch or self._has_efforts) and syntax.opening.strip() in usual
        self.choices = EFFORTS if self._has_efforts else SWITCH if self._has_switch or self._needs_prefill else ()
        self._default = "medium" if self._has_efforts else "off" if self._has_switch and usual == off else "on"
        self.is_possible = bool(self.choices) or may_think(template)

    def under(self, setting: str) -> str:
        """The choice that is nearest to the user's setting, which may have been made for another model."""
        if setting in self.choices:
            return setting
        if self._has_efforts:
            return "low" if setting == "off" else self._default
        return "on" if setting in EFFORTS else self._default

    def is_expected(self, setting: str) -> bool:
        return self.is_possible and self.under(setting) != "off"

    def variables(self, setting: str) -> dict[str, Any]:
        if setting == "default":
            return {}
        switch = _switched(setting != "off") if self._has_switch else {}
        return switch | ({"reasoning_effort": self.under(setting)} if self._has_efforts else {})

    def prefill(self, setting: str) -> bool | None:
        """Whether the prompt has to end with the block open, or closed. None leaves it to the template."""
        if setting == "default" or not (self._needs_prefill or self._has_switch):
            return None
        if setting == "off":
            return False if self._needs_prefill else None
        return True  # left to open the block itself, SmolLM3 often closes it at once
