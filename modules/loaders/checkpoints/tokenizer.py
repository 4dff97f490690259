"""The Tokenizer interface on transformers' tokenizers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer, PreTrainedConfig

from ...contracts.errors import BadModel, TemplateRefused
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ...contracts.models import ModelSpec
from ..bos import with_one_bos
from .text_files import without_byte_order_marks


class PretrainedTokenizer:
    def __init__(self, tokenizer: Any, declared_end_ids: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        if isinstance(tokenizer.chat_template, str):  # its file may have been edited in Notepad
            tokenizer.chat_template = tokenizer.chat_template.removeprefix("\ufeff")
        self.has_template = bool(tokenizer.chat_template)
        adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._bos = tokenizer.bos_token_id if adds_bos else None
        ends = {*declared_end_ids, tokenizer.eos_token_id, self._end_of_turn()}
        self.end_ids = frozenset(token for token in ends if token is not None)

    @property
    def definition(self) -> str:
        return str(self._tokenizer.backend_tokenizer.to_str())

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        return with_one_bos(self._apply_template(messages, ready_for_reply=True), self._bos, self.decode)

    def encode(self, text: str, literal: bool = False) -> list[int]:
        ids = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=literal, verbose=False)
        return with_one_bos(ids, self._bos, self.decode)

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(self._tokenizer.encode(text, add_special_tokens=False, verbose=False)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def decode_visible(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _apply_template(self, messages: Sequence[Message], *, ready_for_reply: bool) -> list[int]:
        try:
            ids: list[int] = self._tokenizer.apply_chat_template(
                [{"role": message.role, "content": message.content} for message in messages],
                add_generation_prompt=ready_for_reply,
                sanitize_control_tokens=True,
                return_dict=False,
                tokenizer_kwargs={"verbose": False},
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise TemplateRefused(f"The model's chat template refused these messages: {error}") from error
        return ids

    def _end_of_turn(self) -> int | None:
        """The control token that the template writes after a reply, which files often forget to declare."""
        if not self.has_template:
            return None
        reply = "lighthouse"
        try:
            ids = self._apply_template([Message("user", "?"), Message("assistant", reply)], ready_for_reply=False)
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


def read_tokenizer(spec: ModelSpec, config: PreTrainedConfig) -> PretrainedTokenizer:
    end_ids = list(_declared_end_ids(spec, config))
    try:
        return PretrainedTokenizer(auto_tokenizer(spec, config), end_ids)
    except Exception as error:
        raise BadModel(f"The tokenizer of {spec.name} cannot be read; download its tokenizer files again.") from error


def auto_tokenizer(spec: ModelSpec, config: PreTrainedConfig | None = None) -> Any:
    with without_byte_order_marks(spec.location) as folder:
        return AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=spec.trust_remote_code)


def _declared_end_ids(spec: ModelSpec, config: PreTrainedConfig) -> Iterator[int]:
    declarations = [getattr(part, "eos_token_id", None) for part in (config, config.get_text_config(decoder=True))]
    if (file := Path(spec.location, "generation_config.json")).is_file():
        declarations.append(json.loads(file.read_bytes()).get("eos_token_id"))
    for declared in declarations:
        yield from [declared] if isinstance(declared, int) else declared or []
