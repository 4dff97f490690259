"""The tokenizer in a GGUF file's header, giving the ids that llama.cpp gives.

transformers' own conversion leaves out several pre-tokenizers, and merges SentencePiece's spaces in another order.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers.tokenization_utils_base import generate_merges

from ...contracts.gguf.header import Header
from ...contracts.gguf.vocabulary import GEMMA_4, PREFIX, PreTokenizer, TokenType, templates_of, tokenizer_config_of
from ..chat_template import ChatTemplate
from .engine_tokenizer import EngineTokenizer

SPACE = "▁"
# Files often fail to declare these, or even to mark them as control tokens.
END_TOKENS = frozenset(
    {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "</s>"}
    | {"<｜end▁of▁sentence｜>", "<|return|>", "<|call|>", "<turn|>", "<|tool_response>", "<eos>"}
)
END_ROLES = ("eos", "eot", "eom")


class GgufTokenizer(EngineTokenizer):
    def __init__(self, header: Header) -> None:
        """`header` was read with its vocabulary."""
        config, metadata = tokenizer_config_of(header), header.metadata
        tokens = metadata[PREFIX + "tokens"]
        is_gemma_4 = config.pre_tokenizer == GEMMA_4  # to which "</s>" is only HTML
        ends = [
            index for index, token in enumerate(tokens) if token in END_TOKENS and not (is_gemma_4 and token == "</s>")
        ]
        kinds = list(metadata[PREFIX + "token_type"])
        for index in ends:
            kinds[index] = TokenType.CONTROL
        is_special = {TokenType.CONTROL: True, TokenType.UNKNOWN: True, TokenType.USER_DEFINED: False}
        added = {
            index: AddedToken(token, special=is_special[kind], normalized=False)
            for index, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
            if kind in is_special and token
        }

        vocabulary = {token: index for index, token in enumerate(tokens)}
        self._encode_plain: Callable[[str], list[int]]
        self._scores = None
        if config.pre_tokenizer:
            self._backend = _bpe(vocabulary, metadata[PREFIX + "merges"], config.pre_tokenizer)
            self._encode_plain = lambda text: self._backend.encode(text).ids
        else:
            self._scores = dict(zip(tokens, metadata[PREFIX + "scores"], strict=True))
            self._backend = _sentencepiece_decoder(vocabulary, config.adds_space)
            self._encode_plain = _sentencepiece_encoder(tokens, kinds, metadata[PREFIX + "scores"], config.adds_space)
        self._backend.add_tokens(list(added.values()))
        self._backend.encode_special_tokens = True  # `_tokenize` has taken out those that count

        self._added_ids = {token.content: index for index, token in added.items()}
        self._any_added = _any_of(self._added_ids)
        self._any_user_defined = _any_of(token.content for token in added.values() if not token.special)
        if {"<|return|>", "<|call|>"} <= vocabulary.keys():  # gpt-oss ends each part of a reply with this
            ends = [index for index in ends if tokens[index] != "<|end|>"]
        ids = config.special_ids
        ends += [ids[role] for role in END_ROLES if role in ids]
        super().__init__(_template(metadata, ids), added, ids["bos"] if config.adds_bos else None, ends)

    @cached_property
    def definition(self) -> str:
        if self._scores is None:
            return str(self._backend.to_str())
        whole, vocabulary = Tokenizer.from_str(self._backend.to_str()), self._backend.get_vocab()
        whole.model = models.BPE(vocabulary, generate_merges(vocabulary, self._scores), byte_fallback=True)
        return str(whole.to_str())

    def _decode(self, ids: Sequence[int], with_controls: bool) -> str:
        return str(self._backend.decode(list(ids), skip_special_tokens=not with_controls))

    def _tokenize(self, text: str, literal: bool = False) -> list[int]:
        ids = []
        for position, piece in enumerate((self._any_user_defined if literal else self._any_added).split(text)):
            if piece:
                ids += [self._added_ids[piece]] if position % 2 else self._encode_plain(piece)
        return ids


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})")


def _template(metadata: dict[str, Any], special_ids: dict[str, int]) -> ChatTemplate:
    source, tool_use = templates_of(metadata)
    bos, eos = (
        metadata[PREFIX + "tokens"][special_ids[role]] if role in special_ids else "" for role in ("bos", "eos")
    )
    return ChatTemplate(source, bos, eos, tool_use)


def _bpe(vocabulary: dict[str, int], merges: Sequence[str], pre_tokenizer: PreTokenizer) -> Tokenizer:
    pairs: list[Any] = [tuple(merge.split(" ")) for merge in merges]
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in pre_tokenizer.patterns]
    if not pre_tokenizer.is_byte_level:
        tokenizer = _sentencepiece_decoder(vocabulary, adds_space=False)
        tokenizer.model = models.BPE(vocabulary, pairs, byte_fallback=True)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
        return tokenizer
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs, ignore_merges=pre_tokenizer.ignores_merges))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([*splits, to_bytes]), decoders.ByteLevel()
    return tokenizer


def _sentencepiece_decoder(vocabulary: dict[str, int], adds_space: bool) -> Tokenizer:
    """Its merges are slow to derive, and only a grammar needs them."""
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(adds_space))])
    return tokenizer


def _sentencepiece_encoder(
    tokens: Sequence[str], kinds: Sequence[int], scores: Sequence[float], adds_space: bool
) -> Callable[[str], list[int]]:
    from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.normalizer_spec.add_dummy_prefix, model.normalizer_spec.remove_extra_whitespaces = adds_space, False
    for index, (token, kind, score) in enumerate(zip(tokens, kinds, scores, strict=True)):
        # GGUF's numbers for the types are SentencePiece's, which refuses a piece that is empty or has a NUL.
        if kind in (TokenType.NORMAL, TokenType.BYTE) and token and "\0" not in token:
            model.pieces.add(piece=token, score=score, type=kind)
        else:
            model.pieces.add(piece=f"<special {index}>", type=TokenType.CONTROL)
    model.pieces.add(piece="<never used>", type=TokenType.UNKNOWN)  # it insists on one
    encode: Callable[[str], list[int]] = SentencePieceProcessor(model_proto=model.SerializeToString()).encode
    return encode
