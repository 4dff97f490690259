"""Calls the scripts' hooks for a reply, under text-generation-webui's names and in its order."""

import html
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...contracts.generation import AdjustLogits
from ...conversation.hooks import DefaultPrompt, HookContext, ReplyHooks
from ..extensions import Extension, Extensions
from .logits import adjuster_for
from .state import DEFAULT_PROMPT, State, context_from, state_of

PROMPT_HOOKS = ("history_modifier", "state_modifier", "custom_generate_chat_prompt", "bot_prefix_modifier")
REPLY_HOOKS = ("custom_generate_reply", "output_modifier")


class ScriptHooks(ReplyHooks):
    """One `state` goes through all of a reply's hooks, which may leave notes in it for each other."""

    def __init__(self, context: HookContext, extensions: Extensions) -> None:
        super().__init__(context)
        self._extensions, self._original_text = extensions, ""
        self._state = state_of(context)

    def modify_context(self) -> None:
        for extension in self._extensions.with_hook("history_modifier") if self.context.is_chat else ():
            history = self._state["history"]
            changed = self._extensions.call(extension, "history_modifier", history, returning=dict)
            self._adopt_state(extension, self._state | {"history": changed or history})
        for extension in self._extensions.with_hook("state_modifier"):
            state = self._extensions.call(extension, "state_modifier", self._state, returning=dict)
            self._adopt_state(extension, state)

    def modify_input(self, text: str) -> tuple[str, str]:
        self._original_text, visible = text, html.escape(text)
        for extension in self._extensions.with_hook("chat_input_modifier") if self.context.is_chat else ():
            both = self._extensions.call(extension, "chat_input_modifier", text, visible, self._state)
            with self._extensions.guarding(extension, "in chat_input_modifier()"):
                text, visible = map(str, both or (text, visible))
        return html.unescape(visible), self._chained("input_modifier", text)

    def custom_prompt(self, question: str, default: DefaultPrompt, beginning: str) -> str | None:
        context = self.context
        self._state[DEFAULT_PROMPT] = lambda said, state: default(context_from(state, context), said)
        named = {"history": self._state["history"], "_continue": bool(beginning)}
        for extension in self._extensions.with_hook(hook := "custom_generate_chat_prompt")[:1]:
            prompt: str | None = self._extensions.call(extension, hook, question, self._state, returning=str, **named)
            self._adopt_state(extension, self._state)  # some change the state, and leave the prompt to us
            return prompt
        return None

    def reply_prefix(self) -> str:
        label = f"{self.context.names.assistant}:"
        return self._chained("bot_prefix_modifier", label).removeprefix(label).strip(" ")

    def custom_reply(self, prompt: Callable[[], str], stop_strings: Sequence[str]) -> Iterator[str] | None:
        for extension in self._extensions.with_hook(hook := "custom_generate_reply")[:1]:
            named: dict[str, Any] = {"seed": self._state["seed"], "eos_token": None, "is_chat": self.context.is_chat}
            arguments = (prompt(), self._original_text or prompt(), self._state, [*stop_strings])
            texts = self._each_text(extension, self._extensions.call(extension, hook, *arguments, **named))
            if (first := next(texts, None)) is not None:  # if it fails at once, the model answers after all
                return (text for part in ([first], texts) for text in part)
        return None

    def logits_adjuster(self, prompt: Sequence[int], text: Callable[[], str]) -> AdjustLogits | None:
        return adjuster_for(self._extensions, self._state, prompt, text)

    def modify_output(self, reply: str) -> str:
        if not self.context.is_chat:
            return self._chained("output_modifier", reply)
        # Scripts expect HTML here. What they return is shown as text, so no markup of theirs or the model's runs.
        return html.unescape(self._chained("output_modifier", html.escape(reply)))

    def _chained(self, hook: str, text: str) -> str:
        for extension in self._extensions.with_hook(hook):
            result = self._extensions.call(
                extension, hook, text, self._state, returning=str, is_chat=self.context.is_chat
            )
            text = text if result is None else result
            self._adopt_state(extension, self._state)
        return text

    def _adopt_state(self, extension: Extension, state: State | None) -> None:
        """A state that cannot be used is the fault of the extension that left it."""
        with self._extensions.guarding(extension, "by leaving a state that cannot be used"):
            self._state = state or self._state
            self.context = context_from(self._state, self.context)
        self._state |= state_of(self.context)

    def _each_text(self, extension: Extension, texts: Any) -> Iterator[str]:
        with self._extensions.guarding(extension, "in custom_generate_reply()"):
            yield from map(str, [texts] if isinstance(texts, str) else texts or ())
