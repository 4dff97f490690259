import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers

from modules.engine.sampling.detokenizer import Detokenizer

TEXTS = st.lists(st.sampled_from(["a", "word", " ", "  ", "\n", "é", "🦜", "👩‍🚀", "語"]), max_size=120).map("".join)


def sentencepiece_style():
    """Llama 2's way: a mark for spaces, a leading space that is dropped, and bytes for the rest."""
    pieces = ["▁", "a", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def tokenizer(request, smol):
    return Tokenizer.from_file(str(smol / "tokenizer.json")) if request.param == "byte-level" else sentencepiece_style()


@given(prompt=TEXTS, reply=TEXTS)
def test_the_pieces_join_to_the_whole_text(tokenizer, prompt, reply):
    before, ids = tokenizer.encode("a" + prompt).ids, tokenizer.encode(reply).ids
    detokenizer = Detokenizer(tokenizer.decode, before)
    pieces = [detokenizer.add(token) for token in ids]
    assert tokenizer.decode(before) + "".join(pieces) == tokenizer.decode(before + ids)


def test_a_character_that_is_cut_short_is_never_shown(tokenizer):
    detokenizer = Detokenizer(tokenizer.decode)
    assert "".join(detokenizer.add(token) for token in tokenizer.encode("a🦜").ids[:-1]) == "a"
