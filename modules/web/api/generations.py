"""Turns a request to the API into generations, through the same prompt builder, hooks and limits as the chat."""

from collections.abc import Sequence
from dataclasses import replace

from ...config.schema import Settings
from ...contracts.errors import BadInput, PromptTooLong
from ...contracts.generation import Priority
from ...contracts.messages import Message
from ...conversation.generation.generation import ApiOptions, Generation
from ...conversation.generation.replies import plan_reply, plan_text, prefill_next_prompt, truncated_prompt
from ...conversation.hooks import HookContext, ReplyHooks
from ...conversation.prompt.builder import Prompt, PromptBuilder, as_history
from ...conversation.prompt.factory import builder_for
from ...conversation.prompt.in_memory_history import InMemoryHistory, split_system_text
from ...conversation.prompt.limits import expects_reasoning, limits_for, reserve_tokens_for
from ...conversation.prompt.participants import Participants
from ...conversation.prompt.window import MAX_CHARACTERS_PER_TOKEN, prompt_tokens
from ...runtime.chat_format import Speakers
from ...runtime.models import LoadedModel
from ...runtime.reply import Constraint, ForcedCall, JsonAnswer
from ..services import Services
from .messages import beginning_in, with_parts
from .requests import ChatRequest, CompletionRequest, GenerationRequest
from .schemas import check_depth
from .tools import chosen_among

# Within this time a client may ask for the same reply again, which needs the cache as it is.
IDLE_SECONDS = 2


class Generations:
    def __init__(self, services: Services) -> None:
        self._services = services

    def for_chat(self, body: ChatRequest, model: LoadedModel) -> list[Generation]:
        builder, messages = self._builder(body, model)
        last = messages[-1]
        is_continued = body.continue_ and last.role == "assistant"
        typed = last.content if last.role == "user" else None
        earlier = messages[:-1] if typed is not None or is_continued else messages
        builder = replace(builder, store=_with_words(earlier), speaker=last.speaker)
        beginning = beginning_in(body.messages[-1]) if is_continued else ()
        generation = plan_reply(builder, self._services.hooks, typed=typed, beginning=beginning).generation
        if not body.allows_truncation and (generation.prompt.dropped_messages or generation.prompt.dropped_tokens):
            raise _too_long("more, with what the character or an extension adds", generation.hooks.context.settings)
        constraint = _constraint_of(body)
        # JSON that was given just enough tokens would be cut off after reasoning that nobody asked for.
        is_tight = constraint and body.wanted_tokens is not None and body.thinking == "default"
        options = ApiOptions(
            body.top_logprobs if body.logprobs else None,
            constraint=constraint,
            max_calls=None if body.parallel_tool_calls else 1,
            reasoning_tokens=0 if is_tight else self._reasoning_tokens(body),
        )
        return self._choices(body, generation, options)

    def prefill_next_turn(self, body: ChatRequest, model: LoadedModel, reply: str) -> None:
        """Prefill, supposing that the next message is about as long as the last."""
        builder, messages = self._builder(body, model)
        (size,) = builder.counter.count([messages[-1].content])
        builder = replace(builder, store=_with_words([*messages, Message("assistant", reply)]))
        more_tokens = max(1, min(size, builder.settings.max_prompt_tokens // 8))
        prefill_next_prompt(builder, self._services.hooks, more_tokens=more_tokens, after_seconds=IDLE_SECONDS)

    def for_text(
        self, body: CompletionRequest, prompt: str | list[int], model: LoadedModel, prefix: str = ""
    ) -> list[Generation]:
        """`prefix` goes before a prompt that is text, and stays when that is shortened."""
        hooks = self._services.hooks.begin(HookContext(self._settings(body)))

        def prompt_for(text: str | list[int]) -> Prompt:
            if isinstance(text, str) and body.allows_truncation:
                return _truncated_tail(model, hooks, prefix, text)
            if isinstance(text, str):
                _check_characters(len(text), hooks.context.settings)
            ids = _checked(model.process.encode(prefix + text) if isinstance(text, str) else text)
            if body.allows_truncation:
                return truncated_prompt(model, hooks, ids, prefix)
            _check_size(len(ids), hooks.context.settings.max_new_tokens, hooks.context.settings, model)
            return Prompt(ids)

        generation = (
            plan_text(model, hooks, prompt, prompt_for)
            if isinstance(prompt, str)
            else Generation(model, hooks, prompt_for(prompt), is_continuation=True)
        )
        is_scored = body.echo and body.logprobs is not None
        return self._choices(body, generation, ApiOptions(body.logprobs, is_scored, constraint=_json_answer(body)))

    def _builder(self, body: ChatRequest, model: LoadedModel) -> tuple[PromptBuilder, Sequence[Message]]:
        """And the messages after the system text."""
        settings = self._settings(body).model_copy(update={"thinking": body.thinking})
        if body.wanted_tokens is None and expects_reasoning(model, settings):
            size = settings.max_new_tokens + min(self._reasoning_tokens(body), model.info.context_tokens // 3)
            settings = settings.model_copy(update={"max_new_tokens": size})
        instructions, rest = split_system_text(with_parts(body.messages))
        sources = self._services.hooks.sources if body.allows_truncation else ()
        participants, characters = self._participants(body, settings), self._services.characters
        builder = builder_for(
            model, settings, InMemoryHistory(()), participants, characters, instructions=instructions, sources=sources
        )
        builder = replace(builder, tools=body.offered_tools, template_variables=body.chat_template_kwargs)
        _check_characters(len(repr(builder.tools)) + len(repr(builder.template_variables)), settings)
        if not body.allows_truncation:  # then the whole prompt is read, or the request is refused
            _check_characters(len(instructions) + sum(len(message.all_text) for message in rest), settings)
            whole = [*([Message("system", instructions)] if instructions else []), *map(as_history, rest)]
            size = prompt_tokens(whole, builder.encode, builder.counter.count, settings.max_prompt_tokens)
            _check_size(size, 1 if body.wanted_tokens is None else body.wanted_tokens, settings, model)
            room = model.info.context_tokens - size
            settings = settings.model_copy(update={"max_new_tokens": min(settings.max_new_tokens, room)})
        return replace(builder, settings=settings), rest

    def _reasoning_tokens(self, body: ChatRequest) -> int:
        saved = self._services.settings.current.max_reasoning_tokens
        return saved if body.max_reasoning_tokens is None else body.max_reasoning_tokens

    def _participants(self, body: ChatRequest, settings: Settings) -> Participants:
        if not body.character:
            return Participants(Speakers(body.user_name or Speakers.user))
        character = self._services.characters.find(body.character)
        names = Speakers(body.user_name or settings.user_name or Speakers.user, character.called)
        return Participants(names, True, character, settings.user_persona)

    def _settings(self, body: GenerationRequest) -> Settings:
        """The saved ones, under the preset's, under the request's own. The chat's seed, stops and mode do not apply."""
        saved, presets = self._services.settings.current, self._services.presets
        max_new_tokens = saved.max_new_tokens if body.wanted_tokens is None else body.wanted_tokens
        # The saved limit is what fits this computer, so a request can lower it but not raise it.
        limits = [saved.max_prompt_tokens, body.max_prompt_tokens]
        limits.append(max(body.truncation_length - max_new_tokens, body.truncation_length // 4))
        own = {
            "max_prompt_tokens": min(filter(None, limits)),
            "max_new_tokens": max_new_tokens,
            "max_reasoning_tokens": 0,  # here it is a part of the reply's size
            "seed": -1 if body.seed is None else body.seed,
            "stop_strings": body.stop_strings,
            "chat_mode": "template",
        }
        preset = presets.read(presets.known_as(body.preset)) if body.preset else {}
        return saved.model_copy(update=preset | body.own_samplers | own)

    def _choices(self, body: GenerationRequest, generation: Generation, options: ApiOptions) -> list[Generation]:
        reserve_tokens = reserve_tokens_for(generation.model, self._services.settings.current)
        options = replace(options, logit_bias=body.logit_bias)
        generation = replace(generation, options=options, reserve_tokens=reserve_tokens, priority=Priority.API)
        return [generation.as_version(choice) for choice in range(body.n)]


def _truncated_tail(model: LoadedModel, hooks: ReplyHooks, prefix: str, text: str) -> Prompt:
    """What could never stay is not tokenized, and its share of the dropped tokens is an estimate."""
    longest = MAX_CHARACTERS_PER_TOKEN * max(limits_for(model, hooks.context.settings).budget_tokens, 1024)
    if len(prefix) > longest:
        prefix, text = "", prefix + text
    read = prefix + text[-longest:]
    ids = _checked(model.process.encode(read))
    prompt = truncated_prompt(model, hooks, ids, prefix)
    unread_tokens = len(ids) * max(0, len(text) - longest) // max(1, len(read))
    return replace(prompt, dropped_tokens=prompt.dropped_tokens + unread_tokens)


def _checked(ids: list[int]) -> list[int]:
    if not ids or not 0 <= min(ids) <= max(ids) < 1 << 31:
        raise BadInput("The prompt must be some text, or a list of token ids.")
    return ids


def _with_words(messages: Sequence[Message]) -> InMemoryHistory:
    """A turn that says nothing is left out of every prompt, and must not count as dropped."""
    return InMemoryHistory([message for message in messages if as_history(message).parts])


def _constraint_of(body: ChatRequest) -> Constraint | None:
    if body.tool_choice == "auto" or body.tool_choice == "none":
        constraint, tools = _json_answer(body), body.offered_tools
    else:
        constraint = ForcedCall(tools := tuple(chosen_among(body.offered_tools, body.tool_choice)))
    for tool in tools if constraint else ():
        check_depth(dict(tool.parameters))
    return constraint


def _json_answer(body: GenerationRequest) -> Constraint | None:
    if (schema := body.reply_schema) is None:
        return None
    check_depth(schema)
    return JsonAnswer(schema)


def _check_size(size: int, reply_tokens: int, settings: Settings, model: LoadedModel) -> None:
    if size > settings.max_prompt_tokens:
        raise _too_long(f"{size:,} tokens", settings)
    if size + reply_tokens > model.info.context_tokens:
        raise PromptTooLong(
            f"The prompt has {size:,} tokens and the reply needs {reply_tokens:,}, but this model holds "
            f"{model.info.context_tokens:,}. Shorten either, or set max_prompt_tokens to have old turns dropped."
        )


def _check_characters(characters: int, settings: Settings) -> None:
    if characters > MAX_CHARACTERS_PER_TOKEN * max(settings.max_prompt_tokens, 4096):
        raise _too_long(f"{characters:,} characters", settings)


def _too_long(size: str, settings: Settings) -> PromptTooLong:
    return PromptTooLong(
        f"The prompt has {size}, and the limit is {settings.max_prompt_tokens:,} tokens. Shorten it, raise "
        '"Maximum prompt size in tokens", or set max_prompt_tokens in the request to have old turns dropped.'
    )
