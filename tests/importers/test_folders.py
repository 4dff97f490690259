import json
import os

from modules.conversation.characters.pictures import blank_png
from modules.importers import sources
from modules.importers.command import run_import
from modules.importers.results import Outcome


def log(text):
    return {"internal": [["Hello", text]]}


def owners(home):
    return {home.chats.messages.shown(chat.id)[-1].content: chat.character_id for chat in home.chats.chats()}


def assert_second_import_adds_nothing(home):
    before = (home.characters.all(), home.characters.lorebooks.all(), home.chats.chats(), home.presets.names())
    assert {result.outcome for result in home.run(home.elsewhere)} <= {Outcome.KNOWN, Outcome.NOTHING}
    assert before == (home.characters.all(), home.characters.lorebooks.all(), home.chats.chats(), home.presets.names())


def test_a_text_generation_webui_folder(home):
    home.characters.add_starters()
    files = {
        "server.py": "",
        "extensions/x/config.json": "not ours",
        "user_data/characters/Example.yaml": "name: Amy\ncontext: Tall",
        "user_data/characters/Example.png": home.characters.get("Quill").picture.read_bytes(),
        "user_data/characters/instruction-following/Alpaca.yaml": "context: not a character",
        "user_data/logs/chat/Example/20240101-10-00-00.json": log("new"),
        "user_data/logs/instruct/20240101-10-00-00.json": log("plain"),
        "logs/Example_persistent.json": {"data": [["Hello", "old"]]},
        "characters/Bo.json": {"char_name": "Bo", "char_persona": "Short"},
        "user_data/presets/mine.yaml": "top_k: 7",
        "user_data/settings.yaml": "preset: mine\nname1: Sam\nseed: 1\ncustom_stopping_strings: '\"\\nYou:\"'",
        "user_data/models/config-user.yaml": "big$:\n  load_in_4bit: true\n  alpha_value: 2",
        "user_data/models/big/config.json": "{}",
    }
    for name, content in files.items():
        home.file(name, content)
    home.settings.update(seed=5)

    results = home.run(home.elsewhere)

    assert not any(result.failed for result in results)
    assert owners(home) == {"new": "Amy", "old": "Amy", "plain": None}
    assert len(home.characters.all()) == 5 and home.characters.get("Amy").picture
    now = home.settings.current
    assert (now.preset, now.top_k, now.user_name, now.stop_strings) == ("mine", 7, "Sam", ["\nYou:"])
    assert now.seed == 5 and any("Kept your seed 5." in result.notes for result in results)
    assert (now.models["big"].precision, now.models["big"].alpha_value) == ("bnb-4-bit", 2)
    assert now.model_folders == [str(home.elsewhere / "user_data/models")]
    assert_second_import_adds_nothing(home)


def test_a_sillytavern_folder(home):
    files = {
        "characters/Amy.json": {"data": {"name": "Amy", "description": "Tall", "extensions": {"world": "Town"}}},
        "characters/Amy1.json": {"data": {"name": "Amy", "description": "Short"}},
        "chats/Amy/a.jsonl": {"name": "Amy", "mes": "tall"},
        "chats/Amy1/a.jsonl": {"name": "Amy", "mes": "short"},
        "worlds/Town.json": {"entries": {"0": {"uid": 0, "key": ["inn"], "content": "Full"}}},
        "TextGen Settings/Mine.json": {"temp": 2},
        "settings.json": {"username": "Sam", "power_user": {"persona_description": "A sailor"}},
        "secrets.json": "never opened",
        "backups/chat.jsonl": {"mes": "a copy"},
    }
    for name, content in files.items():
        home.file(f"SillyTavern/data/default-user/{name}", content)
    home.file("SillyTavern/package.json", {"name": "sillytavern", "description": "A program"})

    assert [result.outcome for result in home.run(home.elsewhere)] == [Outcome.IMPORTED] * 7
    assert {text: home.characters.get(owner).description for text, owner in owners(home).items()} == {
        "tall": "Tall",
        "short": "Short",
    }
    assert [book.name for book in home.characters.lore_of(home.characters.get("Amy"))] == ["Town"]
    assert home.settings.current.user_persona == "A sailor"
    assert_second_import_adds_nothing(home)


def test_a_collection_is_not_listed_again_for_each_card_and_a_file_dropped_meanwhile_is_kept(home, monkeypatch):
    listings, cards = [], [home.file(f"{n}.json", {"name": "Amy", "description": str(n)}) for n in range(20)]
    for card in cards:
        card.with_suffix(".png").write_bytes(blank_png())
    monkeypatch.setattr(os, "listdir", lambda path, real=os.listdir: listings.append(path) or real(path))
    results = home.importer.run(cards)
    next(results)
    (home.characters.folder / "Amy 2.yml").write_text("name: Dropped")
    assert len([*results]) == 19 and len(listings) < 5
    assert len(home.characters.all()) == 21 and home.characters.get("Amy 2").name == "Dropped"


def test_a_folder_with_nothing_or_far_too_much(home, monkeypatch):
    home.file("a/b/notes.txt", "words")
    assert "nothing to import" in home.run(home.elsewhere)[0].summary

    monkeypatch.setattr(sources, "MAX_FOLDERS", 2)
    assert "over 2 folders" in home.run(home.elsewhere)[0].summary


def test_the_command_prints_a_line_a_file_in_order_and_carries_on(home, capsys):
    paths = [
        home.file("chat.jsonl", {"name": "Amy", "mes": "Hi"}),
        home.elsewhere / "missing.json",
        home.file("amy.json", {"name": "Amy", "first_mes": "Hi", "alternate_greetings": ["Yo", ""]}),
        home.file("book.json", {"entries": []}),
    ]

    assert run_import(paths, home.importer, as_json=True) == 1

    printed = capsys.readouterr()
    chat, error, card, book = map(json.loads, printed.out.splitlines())
    assert chat == {"kind": "chat", "messages": 1, "last_message": "Hi"}
    assert card == {
        "kind": "character",
        "name": "Amy",
        "greeting": "Hi",
        "alternate_greetings": 1,
        "lorebook_entries": 0,
    }
    assert book == {"kind": "lorebook", "entries": 0}
    assert error["kind"] == "error" and "missing.json: Not imported: There is no such file" in printed.err
    assert owners(home) == {"Hi": "Amy"}
    assert run_import(paths[2:], home.importer, as_json=False) == 0
    assert capsys.readouterr().out.endswith("Already here: 2.\n")
