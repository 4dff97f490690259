"""The Tokenizer interface on transformers' tokenizers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedConfig

from ...contracts.errors import BadModel, TemplateRefused
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ...contracts.models import ModelSpec
from ..bos import with_one_bos
from ..chat_template import ChatTemplate
from ..control_tokens import HARMONY_ENDS, tokenize_around_seams
from .text_files import without_byte_order_marks


class PretrainedTokenizer:
    def __init__(self, tokenizer: Any, declared_end_ids: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        self.template = _template_of(tokenizer)
        self.has_template = bool(self.template.source)
        added = tokenizer.added_tokens_decoder
        self.controls = {index: token.content for index, token in added.items() if token.special}
        # A message can no more forge a marker of the template, such as Qwen's <tool_response>, than a control token.
        markers = {token.content for token in added.values() if token.content in self.template.sources}
        self._kept_as_text = {text for text in (*self.controls.values(), *markers) if not text.isspace()}
        adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._bos = tokenizer.bos_token_id if adds_bos else None
        ends = {*declared_end_ids, tokenizer.eos_token_id, self._end_of_turn()}
        ids = {token.content: index for index, token in added.items()}
        if all(end in ids for end in HARMONY_ENDS):
            ends = {*ends, *(ids[end] for end in HARMONY_ENDS)} - {ids.get("<|end|>")}
        self.end_ids = frozenset(token for token in ends if token is not None)

    @property
    def definition(self) -> str:
        return str(self._tokenizer.backend_tokenizer.to_str())

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        prompt = self.template.render(messages, options, find_controls=lambda text: self._kept_as_text)
        return with_one_bos(tokenize_around_seams(prompt, self._tokenize), self._bos, self.decode)

    def encode(self, text: str, literal: bool = False) -> list[int]:
        ids = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=literal, verbose=False)
        return with_one_bos(ids, self._bos, self.decode)

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(self._tokenize(text)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def decode_visible(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _end_of_turn(self) -> int | None:
        """The control token that the template writes after a reply, which files often forget to declare."""
        reply = "lighthouse"
        messages = [Message("user", "?"), Message("assistant", reply)]
        try:
            ids = self._tokenize(self.template.render(messages, ready_for_reply=False))
        except TemplateRefused:
            return None
        controls = self._tokenizer.added_tokens_decoder
        for index, token in enumerate(ids):
            if (
                token in controls
                and controls[token].content.strip()
                and self.decode(ids[:index]).rstrip().endswith(reply)
            ):
                return token
        return None


def _template_of(tokenizer: Any) -> ChatTemplate:
    named = (
        tokenizer.chat_template if isinstance(tokenizer.chat_template, dict) else {"default": tokenizer.chat_template}
    )
    # Its file may have been edited in Notepad.
    source, tool_use = ((named.get(name) or "").removeprefix("\ufeff") for name in ("default", "tool_use"))
    tokens = tokenizer.special_tokens_map
    return ChatTemplate(source, tokens.get("bos_token", ""), tokens.get("eos_token", ""), tool_use, tokens)


def read_tokenizer(spec: ModelSpec, config: PreTrainedConfig) -> PretrainedTokenizer:
    end_ids = list(_declared_end_ids(spec, config))
    try:
        return PretrainedTokenizer(auto_tokenizer(spec, config), end_ids)
    except Exception as error:
        raise BadModel(f"The tokenizer of {spec.name} cannot be read; download its tokenizer files again.") from error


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
