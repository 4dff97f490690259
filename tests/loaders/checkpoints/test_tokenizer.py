import json

import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from modules.contracts.messages import Message
from modules.loaders.checkpoints.tokenizer import auto_tokenizer
from tests.support.scripted_weights import save_scripted_folder
from tests.support.torch_models import load, spec_of

SCRIPT = (["<s>", "</s>"], ["Three", "</s>"])


def test_a_template_that_is_only_in_the_processors_file_is_used(tmp_path):
    (save_scripted_folder(tmp_path, "", *SCRIPT) / "chat_template.jinja").unlink()
    source = "Q: {{ messages[0].content }}"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": source}), "utf-8-sig")
    tokenizer, backend = load(tmp_path)
    assert tokenizer.decode(tokenizer.render([Message("user", "a")])) == "Q: a"
    assert backend.info.has_template and backend.info.template == source


@pytest.mark.parametrize(("marker", "words"), [("[INST]", ["'The", "'"]), ("<|im_start|>", ["'T", "he", "'"])])
def test_mistrals_own_tokenizer_is_fixed_and_no_other(marker, words, tmp_path):
    save_scripted_folder(tmp_path, "", *SCRIPT)
    (tmp_path / "config.json").write_text('{"model_type": "mistral", "transformers_version": "4.50.0"}')
    tokenizer = Tokenizer(models.BPE({str(index): index for index in range(100_001)}, []))
    wrong = pre_tokenizers.Split(Regex(r"(?i:'t)|\p{L}+|."), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([wrong, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.add_special_tokens([marker])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    split = auto_tokenizer(spec_of(tmp_path)).backend_tokenizer.pre_tokenizer.pre_tokenize_str
    assert [word for word, _ in split("'The'")] == words
