"""Gives the extensions that are in use their say in each reply."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..conversation.hooks import ContextSource, HookContext, Hooks, Moment, ReplyHooks
from .extensions import Extension, Extensions
from .textgen.hooks import PROMPT_HOOKS, REPLY_HOOKS, ScriptHooks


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
    def steer_replies(self) -> bool:
        return bool(self._extensions.with_hook("custom_generate_reply", "logits_processor_modifier"))

    @property
    def sources(self) -> Sequence[ContextSource]:
        return [self._guarded(each, source) for each in self._extensions.running for source in each.host.sources]

    def begin(self, context: HookContext) -> ReplyHooks:
        hooks = ScriptHooks(context, self._extensions)
        hooks.modify_context()
        return hooks

    def outside_a_reply(self, context: HookContext) -> ReplyHooks:
        return ScriptHooks(context, self._extensions)

    def _guarded(self, extension: Extension, source: ContextSource) -> ContextSource:
        def guarded(step: Callable[[Moment], Any]) -> Callable[[Moment], list[str]]:
            def run(moment: Moment) -> list[str]:
                with self._extensions.guarding(extension, "while it added context"):
                    return [*map(str, step(moment) or ())]
                return []

            return run

        return replace(source, find=guarded(source.find), prepare=guarded(source.prepare))
