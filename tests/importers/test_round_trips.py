"""Only what is here is "Already here", and what was exported comes back the same."""

import json
from dataclasses import replace

import pytest

from modules.contracts.messages import Reasoning
from modules.conversation.characters import Character
from modules.conversation.characters.library import fingerprint
from modules.conversation.characters.lorebook import Lorebook, LoreEntry, triggered
from modules.conversation.export import as_json_lines
from modules.conversation.prompt.participants import Participants
from modules.conversation.records import Attachment, NewChat, NewMessage, ReplyStats, VersionDetails
from modules.importers.results import Outcome

DETAILS = [
    VersionDetails((Reasoning("Add them."),), "Ines", "tiny", ReplyStats(12, 2.345, 1.5)),
    VersionDetails((Reasoning("Guess."),), "", "large", ReplyStats(7, 0.25)),
]
MESSAGES = [
    NewMessage("user", ["2+2?"], created_at=1e9, attachments=(Attachment("a.txt", "sums"),), pinned=True),
    NewMessage("assistant", ["vier", "5"], created_at=1e9, details=DETAILS, for_model=["four", None]),
]


def exported(home, chat_id):
    chat = home.chats.chat(chat_id)
    participants = Participants.of(chat, home.characters, home.settings.current)
    return as_json_lines(chat, participants, home.chats.messages.with_versions(chat_id))


def log(note="", **reply):
    lines = [{"chat_metadata": {"note_prompt": note}}, {"is_user": True, "mes": "Hi"}]
    return "\n".join(map(json.dumps, [*lines, {"mes": "a", "swipes": ["a", "b"]} | reply]))


@pytest.mark.parametrize("other", [log(mes="b"), log(extra={"pinned": True}), log(note="Rain")])
def test_a_chat_that_differs_is_imported_once(home, other):
    outcomes = [home.bring("a.jsonl", text).outcome for text in (log(), other, other, log())]
    assert outcomes == [Outcome.IMPORTED, Outcome.IMPORTED, Outcome.KNOWN, Outcome.KNOWN]


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_backup_is_here_while_its_chat_has_lost_nothing(home, is_ours):
    backup = exported(home, home.chats.create(NewChat("Sums", MESSAGES))) if is_ours else log()
    home.bring("a.jsonl", backup)
    (chat,) = home.chats.chats()

    home.chats.messages.add_turn(chat.id, *MESSAGES)
    assert home.bring("a.jsonl", backup).outcome is Outcome.KNOWN

    home.chats.messages.set_deleted(home.chats.messages.shown(chat.id)[1], True)
    assert [home.bring("a.jsonl", backup).outcome for _ in range(2)] == [Outcome.IMPORTED, Outcome.KNOWN]


def test_an_export_of_the_first_release_is_known(home):
    header, rest = exported(home, home.chats.create(NewChat("Sums", MESSAGES))).split("\n", 1)
    header = json.dumps(json.loads(header) | {"chat_metadata": {"note_prompt": ""}})
    assert home.bring("a.jsonl", f"{header}\n{rest}").outcome is Outcome.KNOWN


@pytest.mark.parametrize("owner", [None, "Odo 2"])
def test_a_chat_comes_back_as_it_was(home, owner):
    for character in (Character("Assistant"), Character("Odo"), Character("Odo", nickname="O")):
        home.characters.save(character)
    chat_id = home.chats.create(NewChat("What's 2+2 in C++?", MESSAGES, note="Rain"))
    home.chats.set_character(chat_id, home.characters.get(owner or ""))
    before, messages, text = (
        home.chats.chat(chat_id),
        home.chats.messages.with_versions(chat_id),
        exported(home, chat_id),
    )
    home.chats.delete(chat_id)

    assert not home.bring("What_s 2_2.jsonl", text).notes

    (after,) = home.chats.chats()
    assert after == replace(before, id=after.id, revision=after.revision, updated_at=after.updated_at)
    assert home.chats.messages.with_versions(after.id) == messages


@pytest.mark.parametrize("own", [(), (LoreEntry(("ford",), "own"),)])
def test_a_card_with_a_shared_lorebook_is_known_and_calls_for_the_same_lore(home, own):
    entries = (LoreEntry(("mill",), "by the ford and the weir"), LoreEntry(("weir",), "deep"))
    home.characters.lorebooks.add(Lorebook("Rivers", entries, scan_depth=9, recursive=True), "Rivers")
    odo = home.characters.save(Character("Odo", lorebook=Lorebook("", own), linked_lorebooks=("Rivers",)))
    card = home.characters.export_png(odo)
    assert home.bring("odo.png", card).outcome is Outcome.KNOWN

    home.characters.delete(odo.id)
    again = home.characters.get(home.bring("odo.png", card).character_id)

    found = triggered([again.lorebook], ["the mill", *["Hm"] * 8])
    assert [entry.content for entry in found] == ["by the ford and the weir", "deep"]


def test_a_card_that_the_first_release_imported_is_known_after_an_edit_unless_its_note_differs(home):
    def card(note):
        return {"name": "Amy", "first_mes": "Hi", "extensions": {"depth_prompt": {"prompt": note}}}

    origin, kept = fingerprint(Character("Amy", greeting="Hi")), {"extensions": card("Asks")["extensions"]}
    home.characters.save(Character("Amy", greeting="Edited", origin=origin, other_fields=kept))

    assert [home.bring("a.json", card(note)).outcome for note in ("Asks", "Sings")] == [Outcome.KNOWN, Outcome.IMPORTED]


def test_a_chat_finds_its_character_however_the_accent_is_written(home):
    home.characters.save(Character("Zoë"))
    home.bring("chats/Zoe\u0308/a.jsonl", {"mes": "Hi"})
    assert home.chats.chats()[0].character_id == "Zoë"
