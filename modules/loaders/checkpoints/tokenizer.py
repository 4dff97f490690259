"""Reads a model's tokenizer: transformers' for a folder, or the one in a GGUF file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedConfig

from ...contracts.errors import BadModel
from ...contracts.gguf.header import read_header
from ...contracts.models import NATIVE_GGUF, ModelSpec
from ..chat_template import ChatTemplate
from .engine_tokenizer import EngineTokenizer
from .gguf_tokenizer import GgufTokenizer
from .text_files import without_byte_order_marks


class PretrainedTokenizer(EngineTokenizer):
    def __init__(self, tokenizer: Any, declared_end_ids: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        bos, ends = tokenizer.bos_token_id if adds_bos else None, (*declared_end_ids, tokenizer.eos_token_id)
        super().__init__(_template_of(tokenizer), tokenizer.added_tokens_decoder, bos, ends)

    @property
    def definition(self) -> str:
        return str(self._tokenizer.backend_tokenizer.to_str())

    def _tokenize(self, text: str, literal: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=literal, verbose=False))

    def _decode(self, ids: Sequence[int], with_controls: bool) -> str:
        options = {"skip_special_tokens": not with_controls, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(ids, **options))


def _template_of(tokenizer: Any) -> ChatTemplate:
    named = (
        tokenizer.chat_template if isinstance(tokenizer.chat_template, dict) else {"default": tokenizer.chat_template}
    )
    # Its file may have been edited in Notepad.
    source, tool_use = ((named.get(name) or "").removeprefix("\ufeff") for name in ("default", "tool_use"))
    tokens = tokenizer.special_tokens_map
    return ChatTemplate(source, tokens.get("bos_token", ""), tokens.get("eos_token", ""), tool_use, tokens)


def read_tokenizer(spec: ModelSpec, config: PreTrainedConfig) -> EngineTokenizer:
    if spec.loader == NATIVE_GGUF:
        return _read_gguf_tokenizer(spec)
    end_ids = list(_declared_end_ids(spec, config))
    try:
        return PretrainedTokenizer(auto_tokenizer(spec, config), end_ids)
    except Exception as error:
        raise BadModel(f"The tokenizer of {spec.name} cannot be read; download its tokenizer files again.") from error


def _read_gguf_tokenizer(spec: ModelSpec) -> GgufTokenizer:
    header = read_header(spec.weights[0], with_vocabulary=True)
    try:
        return GgufTokenizer(header)
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise BadModel(
            f"The tokenizer in {spec.name} cannot be read ({str(error)[:200]}); "
            "download the file again, or choose llama.cpp as its engine in the Model tab."
        ) from error


def auto_tokenizer(spec: ModelSpec, config: PreTrainedConfig | None = None) -> Any:
    with without_byte_order_marks(spec.location) as folder:
        read = partial(AutoTokenizer.from_pretrained, folder, config=config, trust_remote_code=spec.trust_remote_code)
        tokenizer = read()
        # transformers suspects any large tokenizer of a Mistral architecture. The fix is right only for Mistral's own.
        is_suspect = getattr(getattr(tokenizer, "backend_tokenizer", None), "fix_mistral_regex", None) is False
        if is_suspect and "[INST]" in tokenizer.get_added_vocab():
            tokenizer = read(fix_mistral_regex=True)
        # Models that also take pictures may keep the template for their processor alone.
        if not tokenizer.chat_template and (file := Path(folder, "chat_template.json")).is_file():
            tokenizer.chat_template = json.loads(file.read_bytes()).get("chat_template")
        return tokenizer


def _declared_end_ids(spec: ModelSpec, config: PreTrainedConfig) -> Iterator[int]:
    declarations = [getattr(part, "eos_token_id", None) for part in (config, config.get_text_config(decoder=True))]
    if (file := Path(spec.location, "generation_config.json")).is_file():
        declarations.append(json.loads(file.read_bytes()).get("eos_token_id"))
    for declared in declarations:
        yield from [declared] if isinstance(declared, int) else declared or []
