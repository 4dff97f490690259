"""The Tokenizer interface on transformers' tokenizers."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from jinja2 import TemplateError

from ..contracts.errors import TemplateRefused
from ..contracts.models import Message
from .bos import with_one_bos


class PretrainedTokenizer:
    def __init__(self, tokenizer: Any, declared_end_ids: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        self.has_template = bool(tokenizer.chat_template)
        adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._bos = tokenizer.bos_token_id if adds_bos else None
        ends = {*declared_end_ids, tokenizer.eos_token_id, self._end_of_turn()}
        self.end_ids = frozenset(token for token in ends if token is not None)

    def render(self, messages: Sequence[Message]) -> list[int]:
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
                [asdict(message) for message in messages],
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
