import base64
import io
import json
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from modules.contracts.errors import BadInput
from modules.contracts.signal import Signal
from modules.conversation.characters import Character, Characters, library
from modules.conversation.characters.lorebook import Lorebook, LoreEntry, SelectiveLogic

BOOK = Lorebook(
    "Town", (LoreEntry(("inn",), "It is full.", secondary_keys=("day",), needs=SelectiveLogic.NONE, priority=0),), 7
)


@pytest.fixture
def characters(tmp_path):
    return Characters(tmp_path / "characters", Signal())


def picture(colour="red", kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (8, 12), colour).save(file, kind)
    return file.getvalue()


def drop(characters, name, content):
    (characters.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (characters.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def exported(characters, character, chunk="chara"):
    return json.loads(base64.b64decode(Image.open(io.BytesIO(characters.export_png(character))).text[chunk]))


@settings(max_examples=25)
@given(st.text() | st.sampled_from(["No", "007", "null", "1.50", "a\r\nb", " a\n\n", "a\x85b", "{{char}}: hi"]))
def test_any_text_is_saved_exactly(tmp_path_factory, text):
    characters = Characters(tmp_path_factory.mktemp("characters"), Signal())
    amy = Character(
        "Amy", description=text, alternate_greetings=(text,), lorebook=BOOK, other_fields={"x": [text, 1e-5]}
    )
    assert characters.save(amy) == replace(amy, id="Amy")


def test_dropped_files_appear_change_and_go(characters):
    assert characters.all() == []
    drop(characters, "a.yml", "name: No\r\ngreeting: 12:30\r\ntags: 1984, x\r\nscenario:\r\n")
    drop(characters, "a.JPG", picture(kind="JPEG"))
    face = characters.folder / "a.JPG"
    assert characters.all() == [Character("No", "a", greeting="12:30", tags=("1984", "x"), picture=face)]

    drop(characters, "a.yml", "name: Other")
    assert characters.find("OTHER").id == "a"

    (characters.folder / "a.yml").unlink()
    assert characters.get("a") is None


def test_a_file_is_read_again_only_when_it_changes(characters, monkeypatch):
    for name in "abc":
        characters.save(Character(name))
    read, original = [], library.read_card_file
    monkeypatch.setattr(library, "read_card_file", lambda path: read.append(path.name) or original(path))
    drop(characters, "b.yaml", "name: Changed")

    assert [one.name for one in characters.all()] == ["a", "c", "Changed"]
    assert read == ["b.yaml"]


def test_a_bad_file_is_named_and_hides_nobody(characters):
    characters.save(Character("Amy"))
    drop(characters, "Amy.json", '{"name": "Another"}')
    drop(characters, "broken.yaml", "name: a\ngreeting: *waves*")

    assert [one.name for one in characters.all()] == ["Amy"]
    broken, hidden = characters.problems()
    assert broken.startswith("broken.yaml: Line 2 is not valid YAML")
    assert hidden.startswith("Amy.json: It is hidden by Amy.yaml")


def test_any_name_gets_a_safe_file_of_its_own(characters, tmp_path):
    names = ["../canary", "Who? A/B", "CON", "x.", "Amy", "amy", "Amy", "???", ".hidden", "猫" * 300, "Dr. Who"]
    saved = [characters.save(Character(name)) for name in names]

    assert [one.name for one in saved] == names
    ids = ["canary", "Who A B", "_CON", "x", "Amy", "amy 2", "Amy 3", "Unnamed", "hidden", "猫" * 40, "Dr. Who"]
    assert [one.id for one in saved] == ids
    assert list(tmp_path.iterdir()) == [characters.folder]


def test_a_namesake_never_gets_a_deleted_characters_id(characters):
    receipt = characters.delete(characters.save(Character("Amy", description="first"), picture()).id)
    assert characters.all() == []
    assert characters.save(Character("amy", description="second")).id == "amy 2"

    restored = characters.restore(receipt)

    assert (restored.id, restored.description, restored.picture.read_bytes()) == ("Amy", "first", picture())
    assert characters.deleted() == []


def test_an_id_that_a_chat_refers_to_is_not_given_out(tmp_path):
    characters = Characters(tmp_path, Signal(), is_known={"Odo", "Odo (copy)"}.__contains__)
    odo = characters.save(Character("Odo"))

    assert (odo.id, characters.duplicate(odo).id) == ("Odo 2", "Odo (copy) 2")


def test_restoring_overwrites_no_file_that_was_dropped_in_its_place(characters):
    receipt = characters.delete(characters.save(Character("Amy", description="first")).id)
    drop(characters, "Amy.yaml", "name: Amy\ndescription: second")

    assert characters.restore(receipt).id == "Amy 2"
    assert [one.description for one in characters.all()] == ["second", "first"]


def test_deleted_characters_are_listed_and_a_second_click_does_no_harm(characters):
    drop(characters, "amy.png", characters.export_png(Character("Amy")))
    drop(characters, "bo.json", '{"name": "Bo", "first_mes": "Hi"}')
    characters.edit("amy", lambda same: same, picture())
    characters.edit("bo", lambda bo: bo.renamed("Bob"))
    assert characters.deleted() == []

    receipts = [characters.delete("bo"), characters.delete("amy")]

    assert [(one.receipt, one.name) for one in characters.deleted()] == [(receipts[1], "Amy"), (receipts[0], "Bob")]
    assert characters.deleted()[0].deleted_at == pytest.approx(time.time(), abs=60)
    with pytest.raises(BadInput, match="deleted already"):
        characters.delete("amy")
    characters.restore(receipts[0])
    with pytest.raises(BadInput, match="restored already"):
        characters.restore(receipts[0])


def test_what_the_first_release_deleted_is_told_from_what_it_replaced(characters):
    lots = [
        ("Amy.png", picture()),  # replaced
        ("Amy.json", '{"name": "Amy", "first_mes": "Hi"}'),  # replaced by the next
        ("Amy.yaml", "name: Amelia"),
        ("Bo.png", characters.export_png(Character("Bo"))),
        ("Cy.png", characters.export_png(Character("Cy"))),  # replaced by the one that is here
    ]
    for second, (name, content) in enumerate(lots):
        drop(characters, f"deleted/2026-12-01 10.00.0{second} 000000001/{name}", content)
    drop(characters, "Cy.yaml", "name: Cy")
    drop(characters, "deleted/.DS_Store", "x")

    assert [one.name for one in characters.deleted()] == ["Bo", "Amelia"]
    assert characters.restore(characters.deleted()[1].receipt).id == "Amy"


def test_a_nickname_does_not_outlive_a_rename():
    odo = Character("Odo of the Ford", nickname="Odo")

    assert odo.renamed("Bertram").called == "Bertram"
    assert odo.renamed("Odo of the Ford ").called == "Odo"


def test_a_duplicate_has_its_own_files(characters):
    amy = characters.save(Character("Amy", lorebook=BOOK), picture())
    copy = characters.duplicate(amy)
    characters.delete(amy.id)

    assert (copy.name, copy.lorebook, copy.picture.read_bytes()) == ("Amy (copy)", BOOK, picture())


def test_a_bad_picture_changes_nothing(characters):
    amy = characters.save(Character("Amy"), picture())
    for bad, cause in ((b"<svg/>", "not a picture"), (picture()[:-20], "damaged")):
        with pytest.raises(BadInput, match=cause):
            characters.save(replace(amy, description="new"), bad)
    assert characters.all() == [amy]


def test_an_exported_card_is_the_same_character(characters):
    amy = characters.save(Character("艾米", greeting="Hi", alternate_greetings=("Yo",), lorebook=BOOK), picture("blue"))
    drop(characters, "again.png", characters.export_png(amy))

    assert library.fingerprint(characters.get("again")) == library.fingerprint(amy)
    assert Image.open(characters.get("again").picture).getpixel((0, 0)) == (0, 0, 255)
    assert exported(characters, amy, "ccv3")["spec"] == "chara_card_v3"
    assert exported(characters, amy)["first_mes"] == exported(characters, amy)["data"]["first_mes"] == "Hi"


def test_unknown_fields_survive_an_edit_and_an_export(characters):
    entry = {"keys": ["k"], "content": "c", "position": "after_char", "extensions": {"depth": 2}}
    data = {
        "name": "Amy",
        "mood": {"a": [1, None]},
        "extensions": {"fav": True},
        "character_book": {"entries": [entry]},
    }
    drop(characters, "amy.json", json.dumps({"spec": "chara_card_v2", "site": "x", "data": data}))

    card = exported(characters, characters.edit("amy", lambda amy: replace(amy, name="Amelia")))

    assert (card["site"], card["data"]["mood"], card["data"]["extensions"]) == ("x", {"a": [1, None]}, {"fav": True})
    (written,) = card["data"]["character_book"]["entries"]
    assert (written["position"], written["extensions"]["depth"]) == ("after_char", 2)
    assert characters.problems() == []


def test_a_dropped_card_keeps_its_text_when_its_picture_is_replaced(characters):
    drop(characters, "amy.png", characters.export_png(Character("Amy", description="old")))
    amy = characters.edit("amy", lambda same: same, picture("green", "WEBP"))

    assert (amy.description, Image.open(amy.picture).size) == ("old", (8, 12))


def test_linked_books_are_used_and_exported(characters):
    characters.lorebooks.add(BOOK, "town")
    amy = Character("Amy", lorebook=Lorebook(entries=(LoreEntry(("a",), "own"),)), linked_lorebooks=("town", "gone"))

    assert [book.name for book in characters.lore_of(amy)] == ["", "Town"]
    entries = exported(characters, amy)["data"]["character_book"]["entries"]
    assert [(entry["id"], entry["content"]) for entry in entries] == [(0, "own"), (1, "It is full.")]


def test_a_new_folder_gets_three_characters_once(characters):
    characters.add_starters()
    assert [bool(one.picture and one.greetings and not one.other_fields) for one in characters.all()] == [True] * 3

    characters.delete("Quill")
    characters.add_starters()
    assert [one.name for one in characters.all()] == ["Maren Holt", "Tansy"]
