"""How each family of models marks its reasoning and its tool calls. White space is written, and optional to read."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ReasoningSyntax:
    opening: str
    closing: str
    before_answer: str = ""


@dataclass(frozen=True)
class ArgumentSyntax:
    """Arguments one by one. With a `value_closing` a string is raw text; without, every value is a literal."""

    key_opening: str
    key_closing: str
    value_closing: str = ""
    separator: str = ""
    quote: str = '"'


@dataclass(frozen=True)
class CallSyntax:
    """opening (before_name NAME after_name ARGUMENTS after_arguments separator)+ closing"""

    opening: str
    before_name: str = ""
    after_name: str = ""
    after_arguments: str = ""
    closing: str = ""
    separator: str = ""
    arguments: ArgumentSyntax | None = None  # or else they are one JSON object


@dataclass(frozen=True)
class Family:
    name: str
    # A chat template is of the first family whose signs it has all of.
    signs: tuple[str, ...]
    calls: CallSyntax
    reasoning: ReasoningSyntax = ReasoningSyntax("<think>\n", "\n</think>\n\n")
    # Whatever follows one of these is not the model's to say, though its files may not make them end tokens.
    endings: tuple[str, ...] = ()
    has_channels: bool = False  # OpenAI's harmony format: a header before each part says what it is


HERMES_CALLS = CallSyntax("<tool_call>", '\n{"name": "', '", "arguments": ', "}\n", "</tool_call>")
PYTHON_TAG_CALLS = CallSyntax("<|python_tag|>")
_MISTRAL_REASONING = ReasoningSyntax("[THINK]", "[/THINK]")
_DEEPSEEK_CALLS = CallSyntax(
    "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"
)

FAMILIES = (
    Family(
        "gpt-oss",
        ("<|channel|>", "<|message|>"),
        CallSyntax("<|channel|>commentary", " to=functions.", " <|constrain|>json<|message|>", closing="<|call|>"),
        ReasoningSyntax("<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|channel|>final<|message|>"),
        endings=("<|return|>", "<|call|>"),
        has_channels=True,
    ),
    Family(
        "Gemma 4",
        ("<|tool_call>",),
        CallSyntax(
            "<|tool_call>", "call:", "{", "}", "<tool_call|>", arguments=ArgumentSyntax("", ":", "", ",", '<|"|>')
        ),
        ReasoningSyntax("<|channel>thought\n", "\n<channel|>"),
        endings=("<|tool_response>",),
    ),
    Family(
        "GLM",
        ("<arg_key>",),
        CallSyntax(
            "<tool_call>",
            closing="</tool_call>",
            arguments=ArgumentSyntax("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
        ),
        ReasoningSyntax("<think>", "</think>"),
        endings=("<|observation|>", "<|user|>"),
    ),
    Family(
        "Qwen3.5, Qwen3-Coder and Nemotron 3",
        ("<tool_call>", "<function="),
        CallSyntax(
            *("<tool_call>", "\n<function=", ">\n", "</function>\n", "</tool_call>"),
            arguments=ArgumentSyntax("<parameter=", ">\n", "\n</parameter>\n"),
        ),
    ),
    Family("Mistral", ("[ARGS]",), CallSyntax("[TOOL_CALLS]", after_name="[ARGS]"), _MISTRAL_REASONING),
    Family(
        "Mistral Nemo",
        ("[TOOL_CALLS]",),
        CallSyntax("[TOOL_CALLS]", '[{"name": "', '", "arguments": ', "}", "]"),
        _MISTRAL_REASONING,
    ),
    Family(
        "DeepSeek V3 and R1",
        ("<｜tool▁call▁begin｜>", "```json"),
        replace(
            _DEEPSEEK_CALLS,
            before_name="<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
            after_name="\n```json\n",
            after_arguments="\n```<｜tool▁call▁end｜>",
            separator="\n",
        ),
    ),
    Family("DeepSeek V3.1", ("<｜tool▁call▁begin｜>",), _DEEPSEEK_CALLS, ReasoningSyntax("<think>", "</think>")),
    Family(
        "LFM2",
        ("List of tools: ",),
        CallSyntax("<|tool_call_start|>[", "", "(", ")", "]<|tool_call_end|>", ", ", ArgumentSyntax("", "=", "", ", ")),
    ),
    Family(
        "Llama 3.1",
        ("<|start_header_id|>", "ipython"),
        CallSyntax("", '{"name": "', '", "parameters": ', "}"),
        endings=("<|eom_id|>",),
    ),
    Family("Seed-OSS", ("<seed:think>",), HERMES_CALLS, ReasoningSyntax("<seed:think>", "</seed:think>")),
    Family("Magistral", ("[THINK]",), HERMES_CALLS, _MISTRAL_REASONING),
)
# Qwen2.5, Qwen3, Granite, SmolLM3, Hermes, and the form in which tools are offered where a template has none.
USUAL = Family("Hermes", (), HERMES_CALLS)
# A model that writes one of these as a control token has begun the next speaker's turn.
TURN_OPENINGS = ("<|im_start|>", "<|start_header_id|>", "<|start_of_role|>", "<start_of_turn>", "<|turn>", "[INST]")
# Fine-tunes think in tags of which their template knows nothing.
REASONING_TAGS = (
    *dict.fromkeys(family.reasoning for family in (USUAL, *FAMILIES) if not family.has_channels),
    ReasoningSyntax("<thinking>", "</thinking>"),
)


def family_of(template: str) -> Family:
    return next((family for family in FAMILIES if all(sign in template for sign in family.signs)), USUAL)


def may_think(template: str) -> bool:
    """Whether a model needs room for reasoning. Some templates only remove it, in case a fine-tune should write any."""
    syntax = family_of(template).reasoning
    return syntax.opening.strip() in template or "enable_thinking" in template
