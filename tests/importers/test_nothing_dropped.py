"""What a file holds is read, or named as having stayed behind."""

import json

import pytest

from modules.conversation.characters.formats.cards import as_card
from modules.importers.results import Outcome

DETECTIVE = "Write like a detective."
CHAT_PRESET = {
    "temperature": 0.9,
    "openai_max_context": 16000,
    "openai_max_tokens": 700,
    "prompts": [
        {"identifier": key, "name": key.title(), "content": text}
        for key, text in {"main": DETECTIVE, "off": "Rhyme.", "chatHistory": "", "last": "Be brief."}.items()
    ],
    "prompt_order": [
        {"order": [{"identifier": key, "enabled": key != "off"} for key in ("off", "main", "chatHistory", "last")]}
    ],
}


def said(home):
    (chat,) = home.chats.chats()
    return [(one.role, one.versions, one.chosen) for one in home.chats.messages.with_versions(chat.id)]


@pytest.mark.parametrize(("name", "frame"), [("a.jsonl", "{}"), ("a.json", "{}"), ("a.md", "```json\n{}\n```")])
def test_chub_wraps_its_texts(home, name, frame):
    lines = [
        {"user_name": "Sam", "character_name": "Bram"},
        {"is_user": True, "mes": {"message": "May I?"}},
        {"mes": "Yes", "swipe_id": 1, "swipes": [{"message": text} for text in ("No", "Yes", "Swim")]},
    ]
    assert not home.bring(name, frame.format("\n".join(map(json.dumps, lines)))).notes
    assert said(home) == [("user", ["May I?"], 0), ("assistant", ["No", "Yes", "Swim"], 1)]


def test_an_agnai_chat_is_a_chat(home):
    messages = [{"userId": "u", "msg": "Here."}, {"characterId": "c", "msg": "Come.", "retries": ["Go."]}]
    result = home.bring("a.json", {"name": "Crossing", "greeting": "Fare.", "scenario": "Night", "messages": messages})

    assert said(home) == [("assistant", ["Fare."], 0), ("user", ["Here."], 0), ("assistant", ["Go.", "Come."], 1)]
    assert result.notes == ("These fields stayed behind: scenario.",)
    assert home.chats.chats()[0].title == "Crossing" and not home.characters.all()


def test_an_agnai_character_is_its_persona(home):
    card = {
        "kind": "character",
        "name": "Bram",
        "description": "My second bot",
        "persona": {"kind": "wpp", "attributes": {"job": ["ferryman"], "fears": ["geese", "fog"]}},
        "greeting": "Fare.",
        "alternateGreetings": ["No."],
        "sampleChat": "Bram: Hm",
        "systemPrompt": "Be brief.",
        "insert": {"depth": 3, "prompt": "He limps."},
        "characterBook": {"entries": [{"keywords": ["toll"], "entry": "Three coppers."}]},
    }
    assert not home.bring("a.json", card).notes

    bram = home.characters.get("Bram")
    assert (bram.description, bram.creator_notes) == ("job: ferryman\nfears: geese, fog", "My second bot")
    assert (bram.greetings, bram.example_dialogue, bram.system_prompt) == (("Fare.", "No."), "Bram: Hm", "Be brief.")
    assert (bram.character_note, bram.lorebook.entries[0].content) == ("He limps.", "Three coppers.")


def test_a_character_note_is_read_and_written_back(home):
    extensions = {"depth_prompt": {"prompt": "She asks.", "depth": 2}, "talkativeness": "0.5"}
    assert not home.bring("a.json", {"data": {"name": "Ines", "first_mes": "Hi", "extensions": extensions}}).notes
    # The first release stored it among the fields that it had no use for.
    (home.characters.folder / "Old.yaml").write_text(
        f"name: Old\nother_fields: {json.dumps({'extensions': extensions})}"
    )

    for one in home.characters.all():
        assert (one.character_note, as_card(one, 2)["data"]["extensions"]) == ("She asks.", extensions)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ({"name": "Amy", "greeting": "Hi", "backstory": "Born at sea", "create_date": "today"}, ": backstory."),
        ({"mes": "Hi", "extra": {"image": "a.png", "reasoning": "Hm", "api": "kobold"}}, ": image."),
        ({"mes": "Hi", "extra": {"files": [{"name": "a.pdf", "url": "/files/a"}]}}, ": files."),
        ({"mes": "Hi", "is_system": True}, "the 1 that were hidden"),
        ({"internal": [["a", "b"]], "metadata": {"user_0": {"attachments": [{"name": "a.png"}]}}}, ": attachments."),
        ({"temp": 1, "grammar_string": "root ::= x", "negative_prompt": "", "genamt": 9}, ": grammar_string, genamt."),
        ({"name1": "Sam", "start_with": "Sure"}, ": start_with."),
        ({"username": "Sam", "power_user": {"personas": {"a.png": "Sailor"}}}, ": personas."),
    ],
)
def test_what_is_not_used_is_named(home, content, named):
    result = home.bring("file.json", content)
    (note,) = result.notes
    assert result.outcome is Outcome.IMPORTED and named in note


def test_a_chat_preset_brings_its_prompt_and_sizes(home):
    result = home.bring("Noir.json", CHAT_PRESET)

    now = home.settings.current
    assert (now.system_prompt, now.max_prompt_tokens, now.max_new_tokens) == (DETECTIVE, 15300, 700)
    assert home.presets.read("Noir")["temperature"] == 0.9
    assert result.notes == ("These prompts stayed behind: Off, Last.",)
    assert home.bring("Noir.json", CHAT_PRESET).outcome is Outcome.KNOWN


def test_a_chat_preset_in_a_folder_changes_no_setting_and_says_so(home):
    before = home.settings.current
    (result,) = home.run(home.file("Noir.json", CHAT_PRESET).parent)

    assert home.settings.current == before and "Noir" in home.presets.names()
    assert "by itself" in result.notes[0] and "system_prompt" in result.notes[0]


def test_a_master_export_brings_its_samplers_and_prompt(home):
    export = {"instruct": {"input_sequence": "<u>"}, "sysprompt": {"content": DETECTIVE}, "preset": {"rep_pen": 1.07}}
    result = home.bring("All.json", export)

    assert (home.presets.read("All")["repetition_penalty"], home.settings.current.system_prompt) == (1.07, DETECTIVE)
    assert result.notes == ("These fields stayed behind: instruct.",)
