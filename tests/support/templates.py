"""Real chat templates, on SmolLM2's tokenizer with their control tokens added."""

import re
from functools import cache

from transformers import AutoTokenizer

from modules.contracts.messages import Tool
from modules.loaders.checkpoints.tokenizer import PretrainedTokenizer
from modules.runtime.chat_format import ChatFormat
from tests.support.files import shared

OLDER = [
    *("deepseek_v3", "gemma", "gemma3", "gpt-oss", "llama2_community", "llama3", "llama3.1"),
    *("mistral_community", "phi3", "phi3.5", "qwen2.5", "qwen3"),
]
NEWER = [
    *("deepseek-v3.1", "gemma4", "glm4.7", "granite4", "lfm2.5", "ministral3-reasoning", "mistral-nemo"),
    *("mistral-small3.2", "nemotron3", "qwen3-coder", "qwen3.5", "smollm3"),
]
SAMPLE_TEMPLATES = [*OLDER, *NEWER]
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}, "required": ["city"]}
WEATHER = Tool("get_weather", "Tells the weather.", CITY)
_CONTROL = re.compile(r"<[|｜][^<>\s]+>|<[^<>\s]+\|>|<end_of_turn>|\[/?[A-Z_]{4,}\]")


def sample_template(name):
    return shared(f"samples/{'templates' if name in OLDER else 'templates-2026'}/{name}.jinja").read_text(
        encoding="utf-8"
    )


@cache
def format_for(folder, template):
    """`template` is a sample's name, "own" or "none"."""
    stock = AutoTokenizer.from_pretrained(folder)
    if template != "own":
        stock.chat_template = None if template == "none" else sample_template(template)
        controls = ["<|tool_call_start|>", "<|tool_call_end|>", *_CONTROL.findall(stock.chat_template or "")]
        stock.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": sorted({*controls})})
        stock.add_tokens(["<think>", "</think>"])
        stock.add_bos_token = True
    tokenizer = PretrainedTokenizer(stock)
    return tokenizer, ChatFormat(tokenizer, tokenizer.has_template, tokenizer.template.sources)
