"""A starting point for an extension of your own. It signs each reply.

It has every hook, in the order in which it is called. Copy this folder, and keep the ones that you need.
It prints each hook's name if `trace` is on.
"""

from collections.abc import Iterator
from typing import Any

import gradio as gr
from longtalk.plugins import Host

State = dict[str, Any]

# Each entry is a setting, saved as `example-signature` and so on whenever it changes.
params: dict[str, Any] = {"display_name": "Example", "signature": " (seen by the example)", "trace": False}


def trace(hook: str) -> None:
    if params["trace"]:
        print(f"example: {hook}")


# Once, when the extension starts.


def setup(host: Host) -> None:
    """`params` already holds the saved values."""
    trace("setup")
    host.add_route("/tokens", lambda text: {"tokens": host.count_tokens(text)})


def ui() -> None:
    """Without this hook, each entry of `params` gets a plain control."""
    trace("ui")
    signature = gr.Textbox(lambda: params["signature"], label="Signature", interactive=True)
    signature.change(lambda text: params.update(signature=text), signature)


def custom_css() -> str:
    trace("custom_css")
    return ""


def custom_js() -> str:
    trace("custom_js")
    return ""


# For each reply. The Notebook and /v1/completions skip those that are marked "Chats only".


def history_modifier(history: dict[str, list[list[str]]]) -> dict[str, list[list[str]]]:
    """Chats only. `history["internal"]` holds [message, reply] pairs. A change holds for this prompt alone."""
    trace("history_modifier")
    return history


def state_modifier(state: State) -> State:
    """Samplers, `max_new_tokens`, `name1`, `name2`, `context` and more, for this reply alone."""
    trace("state_modifier")
    return state


def chat_input_modifier(text: str, visible_text: str, state: State) -> tuple[str, str]:
    """Chats only. The model reads the first text, and the user sees the second."""
    trace("chat_input_modifier")
    return text, visible_text


def input_modifier(string: str, state: State, is_chat: bool = False) -> str:
    """What the model reads of the user's text."""
    trace("input_modifier")
    return string


def custom_generate_chat_prompt(user_input: str, state: State, **kwargs: Any) -> str | None:
    """Chats only. The whole prompt, or None for Longtalk's own. What exceeds the limit is cut from its start."""
    trace("custom_generate_chat_prompt")
    return None


def bot_prefix_modifier(string: str, state: State) -> str:
    """Chats only. `string` is "Name:". The reply goes on from whatever is added, which nobody sees."""
    trace("bot_prefix_modifier")
    return string


def custom_generate_reply(
    question: str, original_question: str, state: State, stopping_strings: list[str], is_chat: bool = False
) -> Iterator[str]:
    """Yield the whole reply so far, again and again, in place of the model. Yield nothing to let it answer."""
    trace("custom_generate_reply")
    yield from ()


def logits_processor_modifier(processor_list: list[Any], input_ids: Any) -> list[Any]:
    """Add functions from (ids, scores) to scores, such as transformers' processors. Not on llama.cpp or vLLM."""
    trace("logits_processor_modifier")
    return processor_list


def output_modifier(string: str, state: State, is_chat: bool = False) -> str:
    """What the user sees of a finished reply or a greeting. The model goes on reading the original."""
    trace("output_modifier")
    return string + str(params["signature"])
