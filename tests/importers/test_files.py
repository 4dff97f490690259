import base64
import io
import json
import zipfile

import pytest
from PIL import ExifTags, Image, PngImagePlugin

from modules.conversation.characters import pictures
from modules.conversation.characters.formats import charx
from modules.conversation.characters.lorebook import SelectiveLogic
from modules.importers.results import Outcome

AMY = {"name": "Amy", "description": "Tall", "first_mes": "Привет 🙂"}


def png(compressed=False, **cards):
    info, file = PngImagePlugin.PngInfo(), io.BytesIO()
    for keyword, card in cards.items():
        info.add_text(keyword, base64.b64encode(json.dumps(card).encode()).decode().rstrip("="), zip=compressed)
    Image.new("RGB", (4, 4)).save(file, "PNG", pnginfo=info)
    return file.getvalue()


def webp(comment):
    exif, file = Image.Exif(), io.BytesIO()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = b"ASCII\0\0\0" + comment.encode()
    Image.new("RGB", (4, 4)).save(file, "WEBP", exif=exif)
    return file.getvalue()


def jpeg():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def archive(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)
    return file.getvalue()


def jsonl(*lines):
    return "\ufeff" + "".join(json.dumps(line, ensure_ascii=False) + "\r\n\r\n" for line in lines)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v1.json", AMY),
        ("v2.json", {"spec": "chara_card_v2", "name": "Stale", "data": AMY | {"tags": None, "character_book": None}}),
        ("windows.JSON", "\ufeff" + json.dumps(AMY, indent=1, ensure_ascii=False).replace("\n", "\r\n")),
        ("pygmalion.json", {"char_name": "Amy", "char_persona": "Tall", "char_greeting": "Привет 🙂", "name": ""}),
        ("textgen.yaml", "\ufeffname: Amy\r\ncontext: |-\r\n  Tall\r\ngreeting: Привет 🙂\r\nyour_name:\r\n"),
        ("merged.yaml", "---\nx: &x {context: Tall, name: Stale}\nname: Amy\n<<: *x\ngreeting: Привет 🙂\n---"),
        ("anchors.yaml", "1: &a Stale\n2: &a Tall\nname: Amy\ncontext: *a\ngreeting: Привет 🙂\ntags: [No, <<]"),
        ("Amy.yml", "context: Tall\ngreeting: Привет 🙂"),
        ("v3.png", png(chara={"name": "Stale"}, ccv3={"data": AMY})),
        ("packed.png", png(compressed=True, Chara=AMY)),
        ("text.webp", webp(json.dumps(AMY))),
        ("numbers.webp", webp(",".join(map(str, json.dumps(AMY, ensure_ascii=False).encode())))),
        ("v3.charx", archive({"card.json": json.dumps({"spec": "chara_card_v3", "data": AMY})})),
        ("png.json", png(chara=AMY)),
        ("json.png", AMY),
        ("charx.zip", archive({"card.json": json.dumps(AMY)})),
        ("risu.jpg", jpeg() + archive({"card.json": json.dumps(AMY)})),
        ("yaml.json", "name: Amy\ncontext: Tall\ngreeting: Привет 🙂"),
        ("card.jsonl", AMY),
        ("no suffix", AMY),
        ("utf16.txt", json.dumps(AMY, ensure_ascii=False).encode("utf-16")),
        ("fenced.json", f"```json\r\n{json.dumps(AMY, indent=1)}\r\n```"),
        ("answer.md", "Here she is:\n\n```yaml\nname: Amy\ncontext: Tall\ngreeting: Привет 🙂\n```\nEnjoy!"),
        ("inner.yaml", "name: Amy\ncontext: Tall\ngreeting: Привет 🙂\ncreator_notes: |\n  ```\n  x: 1\n  ```"),
        ("listed.json", [AMY]),
        ("wrapped.json", {"character": {"spec": "chara_card_v2", "data": AMY}}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_every_form_of_card(home, name, content):
    assert home.bring(name, content).outcome is Outcome.IMPORTED
    (amy,) = home.characters.all()
    assert (amy.name, amy.description, amy.greetings) == ("Amy", "Tall", ("Привет 🙂",))


def test_a_charx_gives_its_main_icon(home):
    assets = [{"type": "icon", "name": name, "uri": f"embeded://../{name}.png"} for name in ("other", "main")]
    members = {"card.json": json.dumps({"data": AMY | {"assets": assets}}), "../other.png": "x", "../main.png": png()}
    home.bring("a.charx", archive(members))
    assert home.characters.get("Amy").picture.read_bytes() == png()


def test_a_card_is_known_again_after_an_edit_and_a_namesake_overwrites_nothing(home):
    home.bring("amy.json", AMY)
    (home.characters.folder / "Amy.yaml").write_text(
        (home.characters.folder / "Amy.yaml").read_text(encoding="utf-8").replace("Tall", "Edited"), encoding="utf-8"
    )

    assert home.bring("amy.png", png(chara=AMY)).outcome is Outcome.KNOWN
    assert home.bring("other.json", AMY | {"description": "Short"}).outcome is Outcome.IMPORTED
    found = {one.id: (one.description, bool(one.picture)) for one in home.characters.all()}
    assert found == {"Amy": ("Edited", True), "Amy 2": ("Short", False)}


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
BAD_FILES = {
    "empty.json": ("", "empty"),
    "empty.txt": ("", "empty"),
    "pasted.yaml": ("name:\xa0Amy\ncontext: Tall", "no-break space"),
    "null.json": ("null", "not a character card"),
    "other.json": ({"name": "a-package", "version": "1"}, "not a character card"),
    "package.json": ({"name": "a", "description": "A program", "version": "1"}, "not a character card"),
    "feed.json": ({"entries": [{"url": "a"}]}, "not a character card"),
    "Alpaca.yaml": ("user: 'Q:'\nbot: 'A:'\ncontext: Answer.\nturn_template: <|user|>", "template"),
    "ChatML.json": ({"name": "ChatML", "system_prompt": "Be {{char}}.", "input_sequence": "<u>"}, "template"),
    "cast.json": ([AMY, AMY], "several characters"),
    "cast.md": (f"```\n{json.dumps(AMY)}\n```\n" * 2, "more than one code block"),
    "cut.md": ('Here:\n```json\n{"name":\n"Amy\n', "Line 4"),
    "swipe.jsonl": ({"mes": "a", "swipes": [{"words": "b"}]}, "Line 1 has no `message`"),
    "long.jsonl": ({"mes": "a", "swipes": ["a" * 1_000_001]}, "Message 1 may have 1,000,000 characters"),
    "long.json": ({"internal": [["a", "a" * 1_000_001]]}, "Message 2 may have 1,000,000 characters"),
    "windy.json": (AMY | {"first_mes": "a" * 1_000_001}, "A greeting may have 1,000,000 characters"),
    "cut.json": ('{"name":\n"Amy', "Line 2"),
    "typed.json": (AMY | {"description": {"a": 1}}, "`description` should be text"),
    "ansi.yaml": ("name: Zoë\ncontext: x".encode("cp1252"), "UTF-8"),
    "deep.json": ("[" * 100_000, "nested"),
    "deep.yaml": ("[" * 100_000, "nest"),
    "loop.yaml": ("a: &a [*a]", "Line 1"),
    "unquoted.yaml": ("name: Amy\ngreeting: {{user}}", "Line 2"),
    "two.yaml": ("name: Amy\ncontext: a\n---\nname: Bo", "second document"),
    "aliases.yaml": (ALIASES, "aliases"),
    "code.yaml": ("name: !!python/name:os.getcwd ''", "no tags"),
    "plain.png": (png(), "no character card"),
    "photo.webp": (webp("A holiday"), "no character card"),
    "cut.png": (png(chara=AMY)[:60], "damaged"),
    "no.charx": ("text", "damaged"),
    "bare.charx": (archive({"a": "b"}), "no card.json"),
    "cut.jsonl": ('{"user_name": "a"}\n{"mes": "b"}\n{"mes', "Line 3"),
    "dataset.jsonl": ('{"prompt": "a"}', "Line 1 has no `mes`"),
    "odd.json": ({"internal": [["a"]]}, "Exchange 1"),
    "story.txt": ("Once", "not a character card"),
    "all.zip": ("x", "unpack"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(home, name):
    content, cause = BAD_FILES[name]
    result = home.bring(name, content)
    assert result.failed and cause in result.summary
    assert not home.characters.all() and not home.chats.chats()


def test_sizes_are_limited(home, monkeypatch):
    monkeypatch.setattr(charx, "MAX_MEMBER_BYTES", 1000)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 15)

    assert "unpacks to over" in home.bring("a.charx", archive({"card.json": " " * 1001})).summary
    assert "pixels" in home.bring("a.png", png(chara=AMY)).notes[0]
    assert home.characters.get("Amy").picture is None


def test_sillytavern_lorebook_settings_are_understood(home):
    entry = {"uid": 7, "key": "inn, /a,b/", "keysecondary": ["x"], "selectiveLogic": 2, "disable": True, "order": "5"}
    home.bring("Town.json", {"entries": {"7": entry | {"matchWholeWords": False, "scanDepth": None, "depth": 3}}})

    (read,) = home.characters.lorebooks.find("Town").entries
    assert (read.keys, read.needs, read.enabled, read.order) == (("inn", "/a,b/"), SelectiveLogic.NONE, False, 5)
    assert (read.whole_words, read.scan_depth, read.other_fields) == (False, None, {"extensions": {"depth": 3}})


def test_swipes_dates_and_the_note_come_along(home):
    header = {"character_name": "Amy", "chat_metadata": {"note_prompt": "Rain."}}
    greeting = {"name": "Amy", "mes": "b", "swipes": ["a", "b", "c"], "swipe_id": 1, "send_date": 1_700_000_000_000}
    edited = {"name": "Amy", "mes": "edited", "swipes": ["old"], "swipe_id": 0, "send_date": "2024-01-01T00:00:00Z"}
    text = jsonl(header, greeting, {"is_user": True, "mes": "one\u2028two HALF", "send_date": "?"}, edited)
    home.bring("At the inn.jsonl", text.replace("HALF", "\\ud83d"))

    (chat,) = home.chats.chats()
    assert (chat.title, chat.character_name, chat.note, chat.updated_at) == ("At the inn", "Amy", "Rain.", 1704067200)
    assert [(one.role, one.content, one.version, one.versions) for one in home.chats.messages.shown(chat.id)] == [
        ("assistant", "b", 2, 3),
        ("user", "one\u2028two ?", 1, 1),
        ("assistant", "edited", 2, 2),
    ]


def test_a_group_chat_says_who_speaks(home):
    home.bring("group.jsonl", jsonl({"name": "Amy", "mes": "Hi"}, {"name": "Bo", "mes": "Yo"}))
    messages = home.chats.messages.shown(home.chats.chats()[0].id)
    assert [(one.speaker, one.content) for one in messages] == [("Amy", "Hi"), ("Bo", "Yo")]


def test_textgen_versions_and_attachments_come_along(home):
    metadata = {
        "user_1": {"attachments": [{"name": "a.txt", "content": "words"}, {"name": "a.png", "type": "image"}]},
        "assistant_1": {"versions": [{"content": "Yes"}, {"content": "No"}], "current_version_index": 0},
    }
    log = {"internal": [["<|BEGIN-VISIBLE-CHAT|>", "Hi"], ["Read this", "Yes"], [None, ""]], "metadata": metadata}
    home.bring("20240101-10-00-00.json", log)

    (chat,) = home.chats.chats()
    _, question, reply = home.chats.messages.shown(chat.id)
    assert (chat.title, [file.text for file in question.attachments]) == ("Read this", ["words"])
    assert (reply.content, reply.version, reply.versions) == ("Yes", 1, 2)


def test_an_old_preset_is_text_and_never_code(home):
    result = home.bring("old.txt", "\ufefftop_k=30,\r\ntemperature=1+1,\r\nmirostat_mode=2\r\ntfs=0.9\r\ntop_a=0.0")

    assert result.facts == {"name": "old", "top_k": 30, "mirostat_mode": 2}
    assert "temperature = 1+1" in result.notes[0] and "no tfs, so" in result.notes[1]
    assert home.presets.read("old")["temperature"] == 1


def test_a_sillytavern_preset_keeps_its_order_and_overwrites_nothing(home):
    preset = {"temp": 1.2, "rep_pen": 1.1, "top_k": -1, "sampler_order": [6, 2, 0, 5], "temperature_last": True}
    results = [home.bring("Precise.json", preset) for _ in range(2)]

    assert [(result.summary, result.outcome) for result in results] == [
        ("Precise 2", Outcome.IMPORTED),
        ("Precise 2", Outcome.KNOWN),
    ]
    saved = home.presets.read("Precise 2")
    assert (saved["temperature"], saved["repetition_penalty"], saved["top_k"]) == (1.2, 1.1, 0)
    order = [step for step in saved["sampler_priority"] if step in ("top_p", "top_k", "min_p", "temperature")]
    assert order == ["top_p", "min_p", "top_k", "temperature"]  # Kobold runs min-p with top-p


@pytest.mark.parametrize(
    ("theirs", "limit"),
    [
        ({"chat_prompt_size": 1000, "max_new_tokens": 200}, 1000),
        ({"truncation_length": 1000, "max_new_tokens": 200}, 800),
        ({"truncation_length": "1000", "max_new_tokens": None}, 488),
        ({"chat_prompt_size": 700, "truncation_length": 1000, "max_new_tokens": 200}, 700),
        ({"chat_prompt_size": 900, "truncation_length": 1000, "max_new_tokens": 200}, 800),
        ({"truncation_length": 100, "max_new_tokens": 200}, 4000),
        ({"main_api": "kobold", "max_context": 4096, "amount_gen": 96, "power_user": {}}, 4000),
    ],
)
def test_the_prompt_limit_keeps_its_meaning(home, theirs, limit):
    home.settings.update(max_prompt_tokens=4000 if "main_api" not in theirs else 50)
    assert home.bring("settings.json", theirs).kind == "settings"
    assert home.settings.current.max_prompt_tokens == limit
