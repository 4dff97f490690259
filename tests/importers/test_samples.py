"""Real files of other programs."""

import json

import pytest

from modules.importers.results import Outcome
from tests.support.files import shared


def expected(kind):
    values = json.loads(shared("samples/expected.json").read_text(encoding="utf-8"))[kind]
    return {shared(f"samples/{kind}/{name}"): facts for name, facts in values.items()}


def test_cards(home):
    for path, facts in expected("cards").items():
        (result,) = home.run(path)
        if not facts["is_card"]:
            assert result.failed and "no character card" in result.summary
            continue
        assert result.as_json() | {"greeting": result.facts["greeting"][:40]} == {
            "kind": "character",
            "greeting": facts["greeting_first_40"],
            **{key: facts[key] for key in ("name", "alternate_greetings", "lorebook_entries")},
        }
    for character in home.characters.all():
        assert home.bring("exported.png", home.characters.export_png(character)).outcome is Outcome.KNOWN


def test_chats(home):
    for path, facts in expected("chats").items():
        before = home.chats.chats()
        (result,) = home.run(path)
        (chat,) = [chat for chat in home.chats.chats() if chat not in before]
        stored = home.chats.messages.shown(chat.id)
        assert result.facts["messages"] == len(stored) == facts["messages"]
        assert result.facts["last_message"][:40] == facts["last_message_first_40"]
        assert stored[-1].content.endswith(result.facts["last_message"])
        assert stored[-1].role == facts["last_role"]


def test_lorebooks(home):
    for path, facts in expected("lorebooks").items():
        assert home.run(path)[0].as_json() == {"kind": "lorebook", **facts}
        assert len(home.characters.lorebooks.find(path.stem).entries) == facts["entries"]


@pytest.mark.parametrize(("folder", "kind"), [("presets", "preset"), ("settings", "settings")])
def test_presets_and_settings(home, folder, kind):
    for result in home.run(*sorted(shared(f"samples/{folder}").iterdir())):
        if result.path.name == "settings-template_2023-05.json":
            assert result.failed and "Line 40" in result.summary
        else:
            assert result.kind == kind
            assert not any("no setting named" in note for note in result.notes)


def test_reported_files(home):
    def bring(name):
        (result,) = home.run(shared(f"samples/reported/{name}"))
        assert result.outcome is Outcome.IMPORTED
        return result

    bring("chub_chat_swipes.jsonl")
    reply = home.chats.messages.with_versions(home.chats.chats()[0].id)[-1]
    assert (reply.versions, reply.chosen) == (["Not tonight.", "Step aboard.", "Swim."], 1)
    assert [bring(name).facts["messages"] for name in ("chub_chat.jsonl", "agnai_chat.json")] == [2, 3]

    bram = home.characters.get(bring("agnai_character.json").character_id)
    assert "one-eyed ferryman" in bram.description and "Deep enough" in bram.example_dialogue
    assert (bram.system_prompt, len(bram.greetings), len(bram.lorebook.entries)) == ("Answer in short sentences.", 2, 1)

    prompt = {"system_prompt": "Write like a 1920s detective novel."}
    sizes = {"max_prompt_tokens": 16000 - 700, "max_new_tokens": 700}
    assert bring("st_chat_preset.json").facts.items() >= (prompt | sizes).items()
    samplers = {"temperature": 0.85, "min_p": 0.08, "repetition_penalty": 1.07}
    assert bring("st_master_export.json").facts.items() >= (prompt | samplers).items()
