"""Turns an API request into what the model receives, under the same limits as the chat."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...config.schema import Settings
from ...contracts.errors import BadInput, PromptTooLong
from ...contracts.generation import Request
from ...contracts.models import Message
from ...conversation.window import History, Limits, fit_text, fit_window
from ...runtime.models import LoadedModel
from ...runtime.reply import choose_seed
from .requests import ChatRequest, CompletionRequest, Generation

# No token is this long on average, so a longer text is refused without being tokenized.
MAX_CHARACTERS_PER_TOKEN = 64
# Within this time a client may ask for the same reply again, which needs the cache as it is.
IDLE_SECONDS = 2


@dataclass(frozen=True)
class Job:
    request: Request
    stop_strings: list[str]
    echo: str = ""
    # Given the reply, reads ahead for the turn that is likely to follow it.
    afterwards: Callable[[str], None] = lambda reply: None


def chat_job(body: ChatRequest, model: LoadedModel, settings: Settings) -> Job:
    wanted = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
    limits = _limits(body, model, settings, settings.max_new_tokens if wanted is None else wanted)
    messages = [message.plain() for message in body.messages]

    def job_for(ids: list[int]) -> Job:
        request = _request(body, settings, ids, limits, top_logprobs=body.top_logprobs if body.logprobs else None)
        return Job(request, [*body.stop_strings, *model.format.stop_strings])

    if body.max_prompt_tokens is None:
        _check_characters(sum(len(message.content) for message in messages), limits)
        return job_for(_checked(model.format.encode(messages), limits, reply_is_exact=wanted is not None))

    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages) - 1)
    sizes = model.format.estimate(messages[lead:])

    def prompt_with(*later: Message) -> list[int]:
        history = History()
        history.extend([*messages[lead:], *later], [*sizes, *model.format.estimate(later)])
        return fit_window(messages[:lead], history, model.format.encode, limits, settings.history_step).ids

    def expect_another_turn(reply: str) -> None:
        model.ahead.expect(
            lambda text: prompt_with(Message("assistant", reply), Message("user", text)),
            more_tokens=min(sizes[-1], limits.budget_tokens // 8),
            after_seconds=IDLE_SECONDS,
        )

    return replace(job_for(prompt_with()), afterwards=expect_another_turn)


def completion_job(body: CompletionRequest, prompt: str | list[int], model: LoadedModel, settings: Settings) -> Job:
    limits = _limits(body, model, settings, body.max_tokens)
    if isinstance(prompt, str) and body.max_prompt_tokens is None:
        _check_characters(len(prompt), limits)
    whole = model.process.encode(prompt) if isinstance(prompt, str) else prompt
    if not whole or not 0 <= min(whole) <= max(whole) < 1 << 31:
        raise BadInput("The prompt must be some text, or a list of token ids.")
    if body.max_prompt_tokens is None:
        ids = _checked(whole, limits, reply_is_exact=True)
    else:
        ids = fit_text(whole, model.process.encode(""), limits)

    echo = ""
    if body.echo:
        echo = prompt if isinstance(prompt, str) and ids == whole else model.process.decode(ids)
    scored = body.echo and body.logprobs is not None
    return Job(_request(body, settings, ids, limits, body.logprobs, scored), body.stop_strings, echo)


def _limits(body: Generation, model: LoadedModel, settings: Settings, max_new_tokens: int) -> Limits:
    # The saved limit is what fits this computer, so a request can lower it but not raise it.
    max_prompt_tokens = min(settings.max_prompt_tokens, body.max_prompt_tokens or settings.max_prompt_tokens)
    return Limits(max_prompt_tokens, max_new_tokens, model.info.context_tokens)


def _request(
    body: Generation,
    settings: Settings,
    ids: list[int],
    limits: Limits,
    top_logprobs: int | None,
    score_prompt: bool = False,
) -> Request:
    sampling, seed = body.sampling_over(settings), choose_seed(body.seed)
    return Request(
        ids, limits.reply_tokens(len(ids)), sampling, seed, top_logprobs, score_prompt, settings.reserve_tokens
    )


def _checked(ids: list[int], limits: Limits, *, reply_is_exact: bool) -> list[int]:
    """A caller that did not ask for fitting gets its whole prompt read, or an error."""
    if len(ids) > limits.max_prompt_tokens:
        raise _too_long(f"{len(ids):,} tokens", limits)
    room = limits.max_new_tokens if reply_is_exact else 1
    if len(ids) + room > limits.context_tokens:
        raise PromptTooLong(
            f"The prompt has {len(ids):,} tokens and the reply needs {room:,}, but this model holds "
            f"{limits.context_tokens:,}. Shorten either, or set max_prompt_tokens to have old turns dropped."
        )
    return ids


def _check_characters(characters: int, limits: Limits) -> None:
    if characters > MAX_CHARACTERS_PER_TOKEN * max(limits.max_prompt_tokens, 4096):
        raise _too_long(f"{characters:,} characters", limits)


def _too_long(size: str, limits: Limits) -> PromptTooLong:
    return PromptTooLong(
        f"The prompt has {size}, and the limit is {limits.max_prompt_tokens:,} tokens. Shorten it, raise "
        '"Maximum prompt size in tokens", or set max_prompt_tokens in the request to have old turns dropped.'
    )
