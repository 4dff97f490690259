"""Tiny real models that reply as today's families do, each as a GGUF file and as a folder."""

from tests.support.scripted_weights import save_scripted_folder, save_scripted_gguf
from tests.support.templates import sample_template

CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
HARMONY = [
    "<|startoftext|>",
    "<|start|>",
    "<|end|>",
    "<|message|>",
    "<|channel|>",
    "<|constrain|>",
    "<|call|>",
    "<|return|>",
]
FINAL = ["<|channel|>final", "<|message|> "]
MISTRAL = ["<s>", "</s>", "[INST]", "[/INST]", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"]
PARIS = ("get_weather", {"city": "Paris"})
HERMES_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "%s"}}\n</tool_call>'

# The template, its control tokens and the tokens of the reply; then its reasoning, its answer and its calls.
REPLIES = {
    "ministral": (
        ("ministral3-reasoning", MISTRAL, ["[THINK]", "Add them.", "[/THINK]", "Three", "</s>"]),
        "Add them.",
        "Three",
        [],
    ),
    "gemma4": (
        (
            "gemma4",
            ["<bos>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>"],
            ["<|channel>", "thought\nAdd them.", "<channel|>", "Three", "<turn|>"],
        ),
        *("Add them.", "Three", []),
    ),
    # These models go by the last token alone, so the second header needs control tokens of its own.
    "gpt-oss": (
        (
            "gpt-oss",
            [*HARMONY, *FINAL],
            [
                "<|channel|>",
                "analysis",
                "<|message|>",
                "Add them.",
                "<|end|>",
                "<|start|>",
                "assistant ",  # without the space, it would be the token that the prompt ends with
                *FINAL,
                "Three",
                "<|return|>",
            ],
        ),
        *("Add them.", "Three", []),
    ),
    "qwen3.5": (
        (
            "qwen3.5",
            CHATML,
            [
                "Look it up.\n</think>\n\n",
                "<tool_call>\n<function=get_weather>\n<parameter=city>\nPar",
                "is\n</parameter>\n</function>\n</tool_call>",
                "<|im_end|>",
            ],
        ),
        *("Look it up.", "", [PARIS]),
    ),
    "glm": (
        (
            "glm4.7",
            ["[gMASK]", "<|user|>", "<|assistant|>", "<|observation|>"],
            [
                "Hm.</think>",
                "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Paris</arg_value></tool_call>",
                "<|observation|>",
            ],
        ),
        *("Hm.", "", [PARIS]),
    ),
    "mistral": (
        ("mistral-small3.2", MISTRAL, ["[TOOL_CALLS]", "get_weather", "[ARGS]", '{"city": "Paris"}', "</s>"]),
        *("", "", [PARIS]),
    ),
    "two-calls": (
        ("qwen2.5", CHATML, [HERMES_CALL % "Paris", HERMES_CALL % "Le\nHavre", "<|im_end|>"]),
        *("", "", [PARIS, ("get_weather", {"city": "Le\nHavre"})]),
    ),
}


def save_family(folder, name, kind):
    """Returns the model's name."""
    (template, controls, reply), *_ = REPLIES[name]
    save, file = (save_scripted_gguf, f"{name}.gguf") if kind == "gguf" else (save_scripted_folder, name)
    save(folder / file, sample_template(template), controls, reply)
    return file
