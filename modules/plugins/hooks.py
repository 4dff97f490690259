"""Calls the extensions' hooks for a reply, under text-generation-webui's names and in its order."""

import html
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..contracts.generation import AdjustLogits
from ..conversation.hooks import ContextSource, HookContext, Hooks, Moment, OwnPrompt, ReplyHooks
from .extensions import Extension, Extensions
from .logits import adjuster_for
from .textgen.state import State, scene_from, state_of

PROMPT_HOOKS = ("history_modifier", "state_modifier", "custom_generate_chat_prompt", "bot_prefix_modifier")
REPLY_HOOKS = ("custom_generate_reply", "output_modifier")
# The key of `state` under which the façade finds the way to our own prompt. A deep copy keeps it.
OWN_PROMPT = "longtalk_own_prompt"


class ExtensionHooks(Hooks):
    def __init__(self, extensions: Extensions) -> None:
        self._extensions = extensions

    @property
    def shape_prompts(self) -> bool:
        return bool(self._extensions.with_hook(*PROMPT_HOOKS))

    @property
    def rewrite_replies(self) -> bool:
        return bool(self._extensions.with_hook(*REPLY_HOOKS))

    @property
    def sources(self) -> Sequence[ContextSource]:
        return [self._guarded(each, source) for each in self._extensions.running for source in each.host.sources]

    def begin(self, hook_context: HookContext) -> ReplyHooks:
        turn = _ScriptedTurn(hook_context, self._extensions)
        turn.set_the_scene()
        return turn

    def outside_a_reply(self, hook_context: HookContext) -> ReplyHooks:
        return _ScriptedTurn(hook_context, self._extensions)

    def _guarded(self, extension: Extension, source: ContextSource) -> ContextSource:
        def guarded(step: Callable[[Moment], Any]) -> Callable[[Moment], list[str]]:
            def run(moment: Moment) -> list[str]:
                with self._extensions.guarding(extension, "while it added context"):
                    return [*map(str, step(moment) or ())]
                return []

            return run

        return replace(source, find=guarded(source.find), prepare=guarded(source.prepare))


class _ScriptedTurn(ReplyHooks):
    """One `state` goes through all of a reply's hooks, which may leave notes in it for each other."""

    def __init__(self, hook_context: HookContext, extensions: Extensions) -> None:
        super().__init__(hook_context)
        self._extensions, self._original_text = extensions, ""
        self._state = state_of(hook_context)

    def set_the_scene(self) -> None:
        for extension in self._extensions.with_hook("history_modifier") if self.hook_context.is_chat else ():
            history = self._state["history"]
            changed = self._extensions.call(extension, "history_modifier", history, returning=dict)
            self._take(extension, self._state | {"history": changed or history})
        for extension in self._extensions.with_hook("state_modifier"):
            self._take(extension, self._extensions.call(extension, "state_modifier", self._state, returning=dict))

    def said(self, text: str) -> tuple[str, str]:
        self._original_text, visible = text, html.escape(text)
        for extension in self._extensions.with_hook("chat_input_modifier") if self.hook_context.is_chat else ():
            both = self._extensions.call(extension, "chat_input_modifier", text, visible, self._state)
            with self._extensions.guarding(extension, "in chat_input_modifier()"):
                text, visible = map(str, both or (text, visible))
        return html.unescape(visible), self._chained("input_modifier", text)

    def prompt(self, question: str, own: OwnPrompt, begun: str) -> str | None:
        hook_context = self.hook_context
        self._state[OWN_PROMPT] = lambda said, state: own(scene_from(state, hook_context), said)
        named = {"history": self._state["history"], "_continue": bool(begun)}
        for extension in self._extensions.with_hook(hook := "custom_generate_chat_prompt")[:1]:
            prompt: str | None = self._extensions.call(extension, hook, question, self._state, returning=str, **named)
            self._take(extension, self._state)  # some change the state, and leave the prompt to us
            return prompt
        return None

    def reply_prefix(self) -> str:
        label = f"{self.hook_context.names.assistant}:"
        return self._chained("bot_prefix_modifier", label).removeprefix(label).strip(" ")

    def write(self, prompt: Callable[[], str], stop_strings: Sequence[str]) -> Iterator[str] | None:
        for extension in self._extensions.with_hook(hook := "custom_generate_reply")[:1]:
            named: dict[str, Any] = {
                "seed": self._state["seed"],
                "eos_token": None,
                "is_chat": self.hook_context.is_chat,
            }
            arguments = (prompt(), self._original_text or prompt(), self._state, [*stop_strings])
            texts = self._each_text(extension, self._extensions.call(extension, hook, *arguments, **named))
            if (first := next(texts, None)) is not None:  # if it fails at once, the model answers after all
                return (text for part in ([first], texts) for text in part)
        return None

    def logits_adjuster(self, prompt: Sequence[int], text: Callable[[], str]) -> AdjustLogits | None:
        return adjuster_for(self._extensions, self._state, prompt, text)

    def shown(self, reply: str) -> str:
        if not self.hook_context.is_chat:
            return self._chained("output_modifier", reply)
        # Scripts expect HTML here. What they return is shown as text, so no markup of theirs or the model's runs.
        return html.unescape(self._chained("output_modifier", html.escape(reply)))

    def _chained(self, hook: str, text: str) -> str:
        for extension in self._extensions.with_hook(hook):
            result = self._extensions.call(
                extension, hook, text, self._state, returning=str, is_chat=self.hook_context.is_chat
            )
            text = text if result is None else result
            self._take(extension, self._state)
        return text

    def _take(self, extension: Extension, state: State | None) -> None:
        """A state that cannot be used is the fault of the extension that left it."""
        with self._extensions.guarding(extension, "by leaving a state that cannot be used"):
            self._state = state or self._state
            self.hook_context = scene_from(self._state, self.hook_context)
        self._state |= state_of(self.hook_context)

    def _each_text(self, extension: Extension, texts: Any) -> Iterator[str]:
        with self._extensions.guarding(extension, "in custom_generate_reply()"):
            yield from map(str, [texts] if isinstance(texts, str) else texts or ())
