"""The prompt builder on plain messages, without a store or a model."""

from modules.conversation.prompt.layout import Budget, PromptInputs, lay_out
from modules.conversation.prompt.participants import PromptSections
from modules.conversation.prompt.window import History


def history_of(messages, tokenizer, chat_format):
    history, sizes = History(), tokenizer.count([message.all_text for message in messages])
    history.extend(messages, [size + chat_format.tokens_around_a_message for size in sizes])
    return history


def window_on(messages, tokenizer, chat_format, limits, step_share, instructions=""):
    inputs = PromptInputs(PromptSections(instructions), history_of(messages, tokenizer, chat_format))
    return lay_out(inputs, Budget(limits, step_share, lore_share=0), chat_format.encode, tokenizer.count)
