"""Our tokenizers for GGUF files against llama.cpp's."""

import json
import random
from contextlib import contextmanager

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from modules.contracts.errors import BadModel
from modules.contracts.gguf.header import read_header
from modules.contracts.gguf.vocabulary import PRE_TOKENIZERS, TokenType
from modules.contracts.messages import Message
from modules.loaders.checkpoints.gguf_tokenizer import GgufTokenizer
from modules.loaders.servers.gguf import GgufModel
from tests.support.gguf_models import BYTE_TOKENIZER, save_gguf
from tests.support.torch_models import events_of, load, spec_of, text_of

PIECES = [
    *("The lighthouse", "isn't", "WE'LL", "it'S", "camelCaseHTTPServer", "naïve", "e\u0301", "ÉCOLE", "Straße", "ǅ"),
    *("Маяк", "МАЯКи", "灯台です。", "등대", "منارة", "प्रकाशस्तंभ", "ประภาคาร", "🦜", "👩‍👩‍👧", "🇫🇷", "▁", "\ufeff"),
    *("1", "2024", "1234567", "3.14", "½", "٣٤", "x²", "def f(x):\n\treturn x**2  # ok\n", "a/b//\n/", "?!\r\n", "<"),
    *(
        " ",
        "  ",
        " " * 7,
        " " * 21,
        "\n",
        "\n\n\n",
        " \n ",
        "\t\t",
        "\r\n",
        "\u00a0",
        "\u3000",
        "\u2028",
        "\x0b",
        "\x85",
    ),
]
ADDED = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}
ADDED |= {"<think>": TokenType.USER_DEFINED, "<think>>": TokenType.USER_DEFINED, "<|im_end|>": TokenType.NORMAL}
WHITE_SPACE = dict.fromkeys(("\n", "\n\n", "  ", "   ", " " * 8, "\t"), TokenType.USER_DEFINED)  # as Gemma has it


def mixed_texts(count, pieces=PIECES, seed=0):
    choose = random.Random(seed).choices
    return ["".join(choose([*pieces, *" " * 8], k=30)) for _ in range(count)]


def trained(size, **parts):
    """On whole texts, so that its merges cross every boundary, and a word that is cut elsewhere gets other ids."""
    tokenizer = Tokenizer(models.BPE())
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if "pre_tokenizer" in parts else []
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(mixed_texts(200, PIECES if alphabet else [*PIECES[::2], " " * 21], 1), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [" ".join(pair) for pair in model["merges"]]


def byte_level(pre):
    tokens, merges = trained(1500, pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    kinds = ADDED | dict.fromkeys([*tokens, "Ġunreachable"], TokenType.NORMAL)  # no merge leads to the last
    lists = {"tokens": list(kinds), "token_type": list(kinds.values()), "merges": merges}
    return {"model": "gpt2", "pre": pre, "bos_token_id": 1, "eos_token_id": 2} | lists


def sentencepiece(added=(), **keys):
    tokens, _ = trained(600, normalizer=normalizers.Replace(" ", "▁"))
    kinds = ADDED | {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)} | dict.fromkeys(tokens, TokenType.NORMAL)
    kinds.update(added)
    # As in Llama 2, the runs of spaces all have one score.
    scores = [-float(index) if token.strip("▁") else -1e9 for index, token in enumerate(kinds)]
    return {"model": "llama", "tokens": list(kinds), "token_type": list(kinds.values()), "scores": scores} | keys


TOKENIZERS = {pre: lambda pre=pre: byte_level(pre) for pre in PRE_TOKENIZERS}
TOKENIZERS["sentencepiece"] = sentencepiece
TOKENIZERS["bare sentencepiece"] = lambda: sentencepiece(add_space_prefix=False, add_bos_token=False)
TOKENIZERS["gemma"] = lambda: sentencepiece(WHITE_SPACE, add_space_prefix=False)


@contextmanager
def both(file):
    theirs = GgufModel(spec_of(file, metadata=read_header(file).metadata, threads=1, reserve_tokens=64))
    try:
        yield GgufTokenizer(read_header(file, with_vocabulary=True)), theirs
    finally:
        theirs._server.stop()


@pytest.mark.parametrize("name", TOKENIZERS)
def test_ids_are_llama_cpps(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # the bundled one
    save_gguf(file := tmp_path / "m.gguf", types={"": "F16"}, tokenizer=TOKENIZERS[name]())
    with both(file) as (ours, theirs):
        for text in ["", " unreachable", *PIECES, *mixed_texts(40, [*PIECES, *ADDED])]:
            assert ours.encode(text) == theirs.encode(text), text
        for text in mixed_texts(5, [*PIECES, *ADDED]):
            assert ours.encode(text, literal=True) == theirs.encode(text, literal=True), text
            assert ours.render([Message("user", text)]) == theirs.render([Message("user", text)]), text
    for text in mixed_texts(10, [piece for piece in PIECES if piece != "▁"]):
        assert ours.decode_visible(ours.encode(text)) == text
    assert {ours.decode([token]) for token in ours.end_ids} == {"</s>", "<|im_end|>"}


def test_a_real_vocabulary(smol_gguf):
    with both(smol_gguf) as (ours, theirs):
        for text in mixed_texts(40, [*PIECES, "<|im_start|>"]):
            assert ours.encode(text) == theirs.encode(text), text


def test_a_grammar_is_obeyed_with_sentencepiece(tmp_path):
    save_gguf(file := tmp_path / "m.gguf", types={"": "F16"}, tokenizer=sentencepiece())
    tokenizer, backend = load(file, "native-gguf")
    assert text_of(events_of(backend, tokenizer.encode("?"), 40, choices=("The  灯台 🦜",))) == "The  灯台 🦜"


def test_a_damaged_vocabulary_is_refused_with_its_cause(tmp_path):
    save_gguf(file := tmp_path / "m.gguf", tokenizer=BYTE_TOKENIZER | {"merges": ["Ġ lost"]})
    with pytest.raises(BadModel, match=r"tokenizer in m\.gguf.*lost"):
        load(file, "native-gguf")
