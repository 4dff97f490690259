"""The tokenizers of GGUF files whose ids a test shows to be llama.cpp's."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from ..families.config import Unsupported
from .header import Header
from .keys import Keys

PREFIX = "tokenizer.ggml."


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class PreTokenizer(NamedTuple):
    """How BPE cuts a text into words: by each pattern in turn."""

    patterns: tuple[str, ...]
    ignores_merges: bool = False  # a word that is a token is taken whole
    adds_bos: bool = False  # unless the file says otherwise
    is_byte_level: bool = True  # otherwise it merges characters, and spells out in bytes only those that it lacks


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_CONTRACTION, _LEAD, _SPACE = (
    "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])",
    r"[^\r\n\p{L}\p{N}]?",
    r"\s*[\r\n]+|\s+(?!\S)|\s+",
)
_LLAMA3 = _CONTRACTION + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACE
_QWEN2 = _LLAMA3.replace("{1,3}", "")
# As the bundled llama.cpp has them. Mistral's own know the case of every script, and take combining marks too.
_UPPER, _LOWER = r"[\p{L}&&[^a-z]]", r"[\p{L}&&[^A-Z]]"
_TEKKEN = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACE
_QWEN35 = _QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_CASED = f"{_LEAD}{_UPPER}*{_LOWER}+(?:{_CONTRACTION})?|{_LEAD}{_UPPER}+{_LOWER}*(?:{_CONTRACTION})?|"
_GPT4O = _CASED + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACE

PRE_TOKENIZERS = {
    "gpt-2": PreTokenizer((_GPT2,)),
    "smollm": PreTokenizer((r"\p{N}", _GPT2)),
    "llama-bpe": PreTokenizer((_LLAMA3,), ignores_merges=True, adds_bos=True),
    "smaug-bpe": PreTokenizer((_LLAMA3,)),
    "dbrx": PreTokenizer((_LLAMA3,)),
    "qwen2": PreTokenizer((_QWEN2,)),
    "deepseek-r1-qwen": PreTokenizer((_QWEN2,)),
    "refact": PreTokenizer((r"\p{N}", _GPT2)),
    "qwen35": PreTokenizer((_QWEN35,)),
    "lfm2": PreTokenizer((_LLAMA3,), ignores_merges=True, adds_bos=True),
    "glm4": PreTokenizer((_LLAMA3,), ignores_merges=True),
    "gpt-4o": PreTokenizer((_GPT4O,)),
    "tekken": PreTokenizer((_TEKKEN,), ignores_merges=True, adds_bos=True),
}
GEMMA_4 = PreTokenizer((r"[^\n]+|\n+",), adds_bos=True, is_byte_level=False)
SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}  # unless the file says otherwise


class TokenizerConfig(NamedTuple):
    pre_tokenizer: PreTokenizer | None  # None for SentencePiece
    special_ids: dict[str, int]  # by role, such as "bos"
    adds_bos: bool
    adds_space: bool  # before a text, and after each special token


def templates_of(metadata: Mapping[str, Any]) -> tuple[str, str]:
    """The chat template, and the one for when there are tools. Either may be empty."""
    usual, tool_use = (str(metadata.get(f"tokenizer.chat_template{name}") or "") for name in ("", ".tool_use"))
    return usual, tool_use


def tokenizer_config_of(header: Header) -> TokenizerConfig:
    """Raises Unsupported unless it accounts for every key of the tokenizer's."""
    keys = Keys(header.metadata)
    model, pre = (str(keys.get(PREFIX + key, "default")) for key in ("model", "pre"))
    if model == "llama" and header.token_types[TokenType.BYTE] == 256:
        pre_tokenizer, needed, ids = None, "scores", dict(SENTENCEPIECE_IDS)
    elif model == "gemma4" or (model == "gpt2" and pre in PRE_TOKENIZERS):
        pre_tokenizer, needed, ids = GEMMA_4 if model == "gemma4" else PRE_TOKENIZERS[pre], "merges", {}
        keys.expect(PREFIX + "add_space_prefix", False)
    else:
        raise Unsupported(f"its tokenizer is {model[:40]} ({pre[:40]})")
    if "phi3" in str(keys.get("general.name")).lower().replace("phi-3", "phi3"):
        raise Unsupported("its tokenizer is Phi-3's")  # by this name, llama.cpp drops white space after special tokens

    for key in ("tokens", "token_type", needed):
        if PREFIX + key not in header.metadata:
            raise keys.odd(PREFIX + key)
    for key in ("tokens", "token_type", "scores", "merges", "clean_spaces"):  # the last changes no ids
        keys.get(PREFIX + key)
    for key in ("add_eos_token", "add_sep_token", "remove_extra_whitespaces"):
        keys.expect(PREFIX + key, False)
    for key in keys.unread():
        if key.startswith(PREFIX) and key.endswith("_token_id"):
            if keys.get(key) not in range(header.token_types.total()):
                raise keys.odd(key)
            ids[key.removeprefix(PREFIX).removesuffix("_token_id")] = int(keys.get(key))
    adds_bos = bool(keys.get(PREFIX + "add_bos_token", not pre_tokenizer or pre_tokenizer.adds_bos))
    adds_bos |= pre_tokenizer == GEMMA_4  # early files say otherwise, wrongly
    adds_space = bool(keys.get(PREFIX + "add_space_prefix", not pre_tokenizer))
    if adds_bos and "bos" not in ids:
        raise keys.odd(PREFIX + "bos_token_id")
    if unknown := [key for key in keys.unread() if key.startswith(PREFIX)]:
        raise keys.odd(unknown[0])
    return TokenizerConfig(pre_tokenizer, ids, adds_bos, adds_space)
