"""The user's limits, as they hold for one model."""

from ...config.schema import Settings
from ...runtime.models import LoadedModel
from .window import Limits


def limits_for(model: LoadedModel, settings: Settings) -> Limits:
    """For free text."""
    return Limits(settings.max_prompt_tokens, settings.max_new_tokens, model.info.context_tokens)


def chat_limits_for(model: LoadedModel, settings: Settings) -> Limits:
    reasoning_tokens = settings.max_reasoning_tokens if expects_reasoning(model, settings) else 0
    return Limits(settings.max_prompt_tokens, settings.max_new_tokens, model.info.context_tokens, reasoning_tokens)


def expects_reasoning(model: LoadedModel, settings: Settings) -> bool:
    return settings.chat_mode != "transcript" and model.format.thinking.is_expected(settings.thinking)


def reserve_tokens_for(model: LoadedModel, settings: Settings) -> int:
    """It does not change with the thinking switch, which would resize the KV cache."""
    return settings.reserve_tokens_for(model.format.thinking.is_possible)
