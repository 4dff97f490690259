"""Each version's reasoning, speaker, model and stats."""

import hashlib
import json

import pytest

from modules.contracts.messages import Reasoning, Text
from modules.conversation.records import NewChat, NewMessage, ReplyStats, VersionDetails
from modules.importers.results import Outcome


def lines(*documents):
    return "\n".join(map(json.dumps, documents))


def details(home):
    return [[*message.details] for message in home.chats.messages.with_versions(home.chats.chats()[0].id)]


def test_each_swipe_has_its_own(home):
    first = {
        "gen_started": "2025-01-01T10:00:00.000Z",
        "gen_finished": "2025-01-01T10:00:05.000Z",
        "extra": {"reasoning": "Hm", "reasoning_duration": 1500, "time_to_first_token": 1000, "token_count": 40},
    }
    reply = {
        "name": "Amy",
        "mes": "b",
        "swipes": ["a", "b", "<think>\nWell\n</think>\n\nc"],
        "swipe_id": 1,
        "swipe_info": [first, {"extra": {"model": "tiny", "reasoning": "Stale"}}, None, {}],
        "extra": {"reasoning": "So"},
    }
    assert not home.bring("a.jsonl", lines({"is_user": True, "mes": "<think>Mine</think>"}, reply)).notes
    assert details(home) == [
        [VersionDetails((Text("<think>Mine</think>"),))],
        [
            VersionDetails((Reasoning("Hm"), Text("a")), stats=ReplyStats(40, 4, 1.5)),
            VersionDetails((Reasoning("So"), Text("b")), model="tiny"),
            VersionDetails((Reasoning("Well"), Text("c"))),
        ],
    ]


@pytest.mark.parametrize("figure", ["many", -1, 1e300, 10**400, [1], None])
def test_a_figure_that_makes_no_sense_is_left_out(home, figure):
    extra = {"token_count": figure, "reasoning_duration": figure}
    home.bring("a.jsonl", {"mes": "a", "gen_started": figure, "gen_finished": "2025-01-01", "extra": extra})
    assert details(home) == [[VersionDetails((Text("a"),))]]


def test_tags_in_textgens_logs_are_read(home):
    home.bring("a.json", {"internal": [["Hi", "[THINK]Hm[/THINK]Yes"]]})
    assert details(home)[1] == [VersionDetails((Reasoning("Hm"), Text("Yes")))]


def test_only_a_guest_is_named(home):
    said = [{"name": "Sam", "is_user": True}, {"name": "Amy"}, {"name": "Narrator"}]
    home.bring("a.jsonl", lines({"user_name": "You", "character_name": "Amy"}, *(one | {"mes": "Hi"} for one in said)))
    assert [versions[0].speaker for versions in details(home)] == ["", "", "Narrator"]


def test_a_file_with_other_reasoning_is_another_chat(home):
    files = [{"mes": "a", "extra": {"reasoning": reasoning}} for reasoning in ("Hm", "Hm", "So")]
    assert [home.bring("a.jsonl", file).outcome for file in files] == [
        Outcome.IMPORTED,
        Outcome.KNOWN,
        Outcome.IMPORTED,
    ]


@pytest.mark.parametrize(
    ("second", "name", "imported_as", "upgraded"),
    [
        ("Amy", "Amy", ["<think>Hm</think>Hi", "Yo"], ["Hi", "Yo"]),
        ("Bo", "Amy, Bo", ["Amy: <think>Hm</think>Hi", "Bo: Yo"], ["Amy: <think>Hm</think>Hi", "Bo: Yo"]),
    ],
)
def test_a_file_that_311441b_imported_is_here_though_its_chat_has_gone_on(home, second, name, imported_as, upgraded):
    content = [None, name, [("assistant", [text]) for text in imported_as]]
    chat = NewChat("Old", [NewMessage("assistant", [text]) for text in (*upgraded, "More")], character_name=name)
    home.chats.add_imported(chat, hashlib.sha256(json.dumps(content).encode()).hexdigest())
    file = lines(
        {"name": "Amy", "mes": "<think>Hm</think>Hi"}, {"name": second, "mes": "Yo", "extra": {"reasoning": "So"}}
    )
    assert home.bring("a.jsonl", file).outcome is Outcome.KNOWN
