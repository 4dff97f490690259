import ast
import html
import re

import pytest

from modules.conversation.records import NewChat
from tests.support.files import ROOT
from tests.support.servers import client_of

CARDS = {
    "a": "name: Abel\ntags: [Noir]\ndescription: '{{char}} owes Zoë money, and tells {{user}} so.'",
    "b": "name: Bo\ntags: [noir, zoe]",
    "z": "name: Zoë\ndescription: 灯台守\ncreator_notes: A keeper.",
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "characters").mkdir()
    for stem, text in CARDS.items():
        (tmp_path / "characters" / f"{stem}.yaml").write_text(text, encoding="utf-8")
    return tmp_path / "characters"


@pytest.fixture
def page(folder, app):
    client = client_of(app, with_page=False)
    return lambda **wanted: client.get("/extensions/gallery/cards", params=wanted).text


def names(page):
    return [html.unescape(name) for name in re.findall(r'aria-label="Chat with (.*?)"', page)]


def test_a_search_ranks_names_over_tags_over_descriptions_whatever_the_accents(page):
    assert names(page(query="ZOE")) == ["Zoë", "Bo", "Abel"]
    assert names(page(query="money noir")) == ["Abel"]
    assert names(page(query="灯台")) == ["Zoë"]
    assert names(page(tag="noir")) == ["Abel", "Bo"]
    assert "Nobody matches" in page(query="(.*")
    assert "Abel owes Zoë money, and tells you so." in page()


def test_the_last_one_talked_to_comes_first(page, app):
    app.chats.store.create(NewChat("Earlier", character_id="b", updated_at=1))
    app.chats.store.create(NewChat("Later", character_id="z", updated_at=2))
    assert (names(page()), names(page(order="name"))) == (["Zoë", "Bo", "Abel"], ["Abel", "Bo", "Zoë"])


def test_pages_hold_everyone_once_and_follow_the_folder(page, folder):
    assert names(page(query="sailor")) == []
    for number in range(50):
        (folder / f"{number}.yaml").write_text(f"name: Sailor {number:02}\ndescription: One of the crew.")
    (folder / "b.yaml").write_text("name: Bo\ndescription: A sailor now.")
    found = [name for number in (1, 2, 99) for name in names(page(query="sailor", page=number))]
    assert found == [*(f"Sailor {number:02}" for number in range(50)), "Bo"]


def test_a_cards_words_stay_text(page, folder):
    (folder / "it's #1 & co.yaml").write_text("name: &x '\"><img src=x>'\ndescription: *x\ntags: [*x]")
    shown = page(tag='"><img src=x>')
    assert names(shown) == ['"><img src=x>'] and "<img" not in shown
    assert 'data-character="it&#39;s #1 &amp; co"' in shown


def test_built_in_extensions_import_only_the_public_interface():
    imported = {
        name
        for file in (ROOT / "extensions").glob("*/*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in [getattr(node, "module", None) or node.names[0].name]
    }
    assert {name for name in imported if name.startswith(("modules", "longtalk"))} == {"longtalk.plugins"}
