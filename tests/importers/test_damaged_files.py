"""A damaged file is refused with a cause, or what it leaves behind can be used."""

import base64
import io
import json
import zipfile
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from modules.contracts.errors import PromptTooLong
from modules.conversation.export import as_json_lines, as_markdown
from modules.web.ui.chat.view import ChatView
from tests.support.damage import with_odd_bytes, with_odd_values
from tests.support.scripted import say

ENTRY = {
    "keys": ["ford"],
    "secondary_keys": ["river"],
    "content": "It floods.",
    "enabled": True,
    "constant": True,
    "insertion_order": 1,
    "priority": 2,
    "name": "Ford",
    "extensions": {"scan_depth": 2, "selectiveLogic": 1},
}
CARD = {
    "spec": "chara_card_v3",
    "data": {
        "name": "Odo",
        "nickname": "O",
        "description": "Gruff",
        "first_mes": "Hi",
        "mes_example": "<START>\nO: Hm",
        "alternate_greetings": ["Full."],
        "tags": ["inn"],
        "extensions": {"world": "Rivers"},
        "assets": [{"type": "icon", "name": "main", "uri": "embeded://main.png"}],
        "character_book": {"name": "Rivers", "scan_depth": 3, "recursive_scanning": True, "entries": [ENTRY]},
    },
}
DOCUMENTS = {
    "card": CARD,
    "lorebook": {"entries": {"0": {"uid": 0, "key": ["a"], "content": "b", "order": 1, "scanDepth": 1, "x": 1}}},
    "chat": {
        "internal": [["<|BEGIN-VISIBLE-CHAT|>", "Hi"], ["A room?", "Yes"]],
        "metadata": {
            "assistant_1": {
                "timestamp": "Jan 02, 2025 10:00",
                "versions": [{"content": "Yes"}],
                "current_version_index": 0,
            },
            "user_1": {"model_name": "m", "attachments": [{"name": "a.txt", "content": "b"}]},
        },
    },
    "log": [
        {"user_name": "You", "character_name": "Odo", "chat_metadata": {"note_prompt": "Rain"}},
        {
            "name": "Odo",
            "is_user": False,
            "mes": "Hi",
            "swipes": ["Hi", "Ho"],
            "swipe_id": 0,
            "send_date": 1700000000000,
        },
        {"name": "You", "is_user": True, "mes": "Hm", "send_date": "2025-01-02", "extra": {"files": [{"text": "a"}]}},
    ],
    "preset": {
        "temp": 0.9,
        "top_k": 40,
        "mirostat": 2,
        "sampler_order": [6, 0, 5],
        "temperature_last": True,
        "tfs": 1,
        "do_sample": True,
        "dry_sequence_breakers": '["\\n"]',
        "sampler_priority": ["top_k", "temperature"],
    },
    "settings": {
        "truncation_length": 4096,
        "max_new_tokens": 200,
        "name1": "Ann",
        "mode": "chat",
        "preset": "Precise",
        "custom_stopping_strings": '"a"',
        "custom_token_bans": "1,2",
        "dark_theme": True,
        "seed": 1,
    },
    "model settings": {"tiny$": {"loader": "x", "load_in_4bit": True, "cache_type": "q8_0", "alpha_value": 2}},
}
seeded = settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])


def as_file(document):
    if isinstance(document, list):
        return "jsonl", "\n".join(map(json.dumps, document)).encode()
    return "json", json.dumps(document).encode()


def packed_cards():
    info, png, charx = PngImagePlugin.PngInfo(), io.BytesIO(), io.BytesIO()
    info.add_text("chara", base64.b64encode(json.dumps(CARD).encode()).decode(), zip=True)
    Image.new("RGB", (4, 4)).save(png, "PNG", pnginfo=info)
    with zipfile.ZipFile(charx, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("card.json"), json.dumps(CARD), zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("main.png"), png.getvalue())
    return {"png": png.getvalue(), "charx": charx.getvalue(), "yaml": yaml.dump(CARD).encode()}


def import_and_use(app, file, content):
    file.write_bytes(content)
    (result,) = app.importer.run([file])
    assert result.summary and json.dumps(result.as_json(), allow_nan=False)
    assert not app.characters.problems() and not app.settings.problem
    if result.character_id:
        assert app.characters.export_png(app.characters.get(result.character_id))
        app.chats.role_play.open(result.character_id)
    if result.kind == "preset":
        app.presets.apply(result.facts["name"])
    for chat in app.chats.store.chats():
        parts = (chat, app.chats.participants_of(chat), app.chats.store.messages.with_versions(chat.id))
        assert as_markdown(*parts) and as_json_lines(*parts)
        with suppress(PromptTooLong):
            say(app, chat.id, "The ford by the river?")
        (view := ChatView(app)).open(chat.id)
        assert view.changes()["chat"] == chat.id
        app.chats.delete(chat.id)
    if result.character_id:
        app.characters.delete(result.character_id)


@pytest.mark.parametrize("kind", DOCUMENTS)
@seeded
@given(data=st.data())
def test_odd_values(app, tmp_path, kind, data):
    suffix, content = as_file(data.draw(with_odd_values(DOCUMENTS[kind])))
    import_and_use(app, tmp_path / f"damaged.{suffix}", content)


@pytest.mark.parametrize("suffix", ["png", "charx", "yaml", "jsonl", "txt"])
@seeded
@given(data=st.data())
def test_odd_bytes(app, tmp_path, suffix, data):
    whole = packed_cards() | dict([as_file(DOCUMENTS["log"])]) | {"txt": b"temperature=0.7,\ntop_k=40 # k\n"}
    import_and_use(app, tmp_path / f"damaged.{suffix}", data.draw(with_odd_bytes(whole[suffix])))
