"""The settings that decide what the model is told, and how much of it."""

from typing import Annotated, Literal

from pydantic import Field

from .controls import MAX_TOKENS, Control, Schema

STOCK_SYSTEM_PROMPT = "You are a helpful assistant."


class ChatSettings(Schema):
    max_prompt_tokens: Annotated[
        int,
        Field(ge=16, le=MAX_TOKENS),
        Control(
            "Context",
            "Maximum prompt size in tokens",
            "How much of the chat the model sees. Lower it to use less VRAM and RAM; nothing is deleted.",
            step=1,
            slider_end=32768,
        ),
    ] = 8192
    max_new_tokens: Annotated[
        int,
        Field(ge=1, le=MAX_TOKENS),
        Control(
            "Context",
            "Maximum reply size in tokens",
            "With the prompt, it makes up the context length. A token is about three quarters of a word.",
            step=1,
            slider_end=4096,
        ),
    ] = 512
    max_reasoning_tokens: Annotated[
        int,
        Field(ge=0, le=MAX_TOKENS),
        Control(
            "Context",
            "Maximum reasoning size in tokens",
            "For models that think first. At this size the thinking ends and the answer begins. It adds to their "
            "context length.",
            step=1,
            slider_end=16384,
        ),
    ] = 2048
    history_step: Annotated[
        float,
        Field(ge=0, le=0.5),
        Control(
            "Context",
            "Truncation step",
            "The share of the prompt that leaves at once. Between steps, the prefix cache spares the model reading "
            "the chat again. 0 keeps all that fits, and is slower.",
            step=0.01,
        ),
    ] = 0.25
    lore_share: Annotated[
        float,
        Field(ge=0, le=0.75),
        Control("Context", "World info budget", "The share of the prompt that lorebooks may take.", step=0.01),
    ] = 0.25
    read_ahead: Annotated[
        bool,
        Control(
            "Context",
            "Prefill while I type",
            "The model reads the prompt ahead, so replies start sooner. The computer works between them too.",
        ),
    ] = True
    write_ahead: Annotated[
        bool,
        Control(
            "Context",
            "Write the next version ahead",
            "Once you have used Regenerate in a chat, the next version is written while you read. Not on battery.",
        ),
    ] = True
    saved_cache_gb: Annotated[
        float,
        Field(ge=0, le=1000),
        Control(
            "Context",
            "KV cache on disk, in GB",
            "After a restart or a change of model, recent chats need not be read again. 0 saves none.",
            step=1,
        ),
    ] = 4
    system_prompt: Annotated[
        str,
        Control(
            "Instructions",
            "System prompt",
            "Comes first in every chat, and never leaves the model's view. A character may bring its own.",
        ),
    ] = STOCK_SYSTEM_PROMPT
    character_prompt: Annotated[
        str,
        Control("Instructions", "Character prompt", "How to play a character that brings no instructions."),
    ] = "You are {{char}}, talking with {{user}}. Stay in character, and write only {{char}}'s next reply."
    chat_mode: Annotated[
        Literal["template", "transcript"],
        Control(
            "Instructions",
            "Prompt format",
            "A transcript suits base models, which continue text rather than follow instructions.",
            choices=("The model's chat template", "Plain transcript"),
        ),
    ] = "template"
    # Its control is beside the message box, and offers what the loaded model has.
    thinking: Literal["default", "off", "on", "low", "medium", "high"] = "default"
    stop_strings: Annotated[
        list[Annotated[str, Field(min_length=1)]],
        Control(
            "Instructions",
            "Stop strings",
            r"A reply ends before any of these. One per line; write \n for a line break.",
            multiline_items=True,
        ),
    ] = []
    user_name: Annotated[
        str,
        Field(max_length=100),
        Control("You", "Your name", "What characters call you: {{user}} in their cards.", lines=1),
    ] = "User"
    user_persona: Annotated[
        str, Control("You", "Persona", "What the model should know about you, or about the part that you play.")
    ] = ""

    @property
    def reserve_tokens(self) -> int:
        return self.max_prompt_tokens + self.max_new_tokens

    def reserve_tokens_for(self, may_think: bool) -> int:
        """The context length that these limits add up to. Only a model that may think needs room for reasoning."""
        return self.max_prompt_tokens + self.max_new_tokens + (self.max_reasoning_tokens if may_think else 0)
