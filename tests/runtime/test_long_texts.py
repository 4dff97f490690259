import pytest
from tokenizers import Tokenizer

from modules.runtime import long_texts
from tests.support.files import ROOT


@pytest.mark.parametrize("piece_characters", [1500, 4001])
def test_pieces_give_the_tokens_of_the_whole(smol, monkeypatch, piece_characters):
    monkeypatch.setattr(long_texts, "PIECE_CHARACTERS", piece_characters)
    tokenizer, asked = Tokenizer.from_file(str(smol / "tokenizer.json")), []
    text = (ROOT / "modules" / "loaders" / "checkpoints" / "calibration.txt").read_text(encoding="utf-8") * 8

    def encode(piece):
        asked.append(len(piece))
        return [1, *tokenizer.encode(piece).ids]

    ids = long_texts.encode_in_pieces(encode, text)
    assert max(asked) <= piece_characters + long_texts.OVERLAP_CHARACTERS < len(text)
    assert ids == encode(text)
