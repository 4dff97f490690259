"""The Tokenizer interface for our engine, over any way of turning text into ids and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from tokenizers import AddedToken

from ...contracts.errors import TemplateRefused
from ...contracts.messages import NO_OPTIONS, Message, TemplateOptions
from ..bos import with_one_bos
from ..chat_template import ChatTemplate
from ..control_tokens import HARMONY_ENDS, tokenize_around_seams


class EngineTokenizer(ABC):
    def __init__(
        self, template: ChatTemplate, added: Mapping[int, AddedToken], bos: int | None, end_ids: Iterable[int | None]
    ) -> None:
        """`bos` is None for a model whose prompts are given none."""
        self.template, self._bos = template, bos
        self.has_template = bool(template.source)
        self.controls = {index: token.content for index, token in added.items() if token.special}
        # A message can no more forge a marker of the template, such as Qwen's <tool_response>, than a control token.
        markers = {token.content for token in added.values() if token.content in template.sources}
        self._kept_as_text = {text for text in (*self.controls.values(), *markers) if not text.isspace()}
        ends = {*end_ids, self._end_of_turn(added)}
        ids = {token.content: index for index, token in added.items()}
        if all(end in ids for end in HARMONY_ENDS):
            ends = {*ends, *(ids[end] for end in HARMONY_ENDS)} - {ids.get("<|end|>")}
        self.end_ids = frozenset(token for token in ends if token is not None)

    @property
    @abstractmethod
    def definition(self) -> str:
        """As a tokenizer.json."""

    @abstractmethod
    def _tokenize(self, text: str, literal: bool = False) -> list[int]: ...

    @abstractmethod
    def _decode(self, ids: Sequence[int], with_controls: bool) -> str: ...

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        prompt = self.template.render(messages, options, find_controls=lambda text: self._kept_as_text)
        return with_one_bos(tokenize_around_seams(prompt, self._tokenize), self._bos, self.decode)

    def encode(self, text: str, literal: bool = False) -> list[int]:
        return with_one_bos(self._tokenize(text, literal), self._bos, self.decode)

    def count(self, texts: Sequence[str]) -> list[int]:
        return [len(self._tokenize(text)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self._decode(ids, with_controls=True)

    def decode_visible(self, ids: Sequence[int]) -> str:
        return self._decode(ids, with_controls=False)

    def _end_of_turn(self, added: Mapping[int, AddedToken]) -> int | None:
        """The control token that the template writes after a reply, which files often forget to declare."""
        reply = "lighthouse"
        messages = [Message("user", "?"), Message("assistant", reply)]
        try:
            ids = self._tokenize(self.template.render(messages, ready_for_reply=False))
        except TemplateRefused:
            return None
        for index, token in enumerate(ids):
            if token in added and added[token].content.strip() and self.decode(ids[:index]).rstrip().endswith(reply):
                return token
        return None
