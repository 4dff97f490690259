"""Attachments, exports and search."""

import io

import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from modules.contracts.errors import BadInput
from modules.conversation.attachments import read_attachment
from modules.conversation.export import as_json_lines, as_markdown
from modules.conversation.records import Attachment
from modules.importers.command import run_import
from tests.support.scripted import messages_of, say, texts_of


def pdf(text, password=None):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, content = PdfWriter(), ContentStream(None, None)
    page = writer.add_blank_page(200, 200)
    font = dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page.update(dictionary(Resources=dictionary(Font=dictionary(F=font))))
    content.set_data(f"BT /F 12 Tf ({text}) Tj ET".encode())
    page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def test_attachments_reach_the_model_and_stay_with_an_edited_message(app, model):
    files = [read_attachment("a.pdf", pdf("High tide")), read_attachment("b.txt", "\ufeff灯台\r\nkeeper".encode())]
    assert files == [Attachment("a.pdf", "High tide"), Attachment("b.txt", "灯台\nkeeper")]
    chat = app.chats.send(None, "", attachments=files)
    app.chats.edit(messages_of(app, chat)[0].id, "Read these.")
    say(app, chat, "Well?")
    assert all(text in model.last_prompt for text in ("a.pdf", "High tide", "灯台\nkeeper", "Read these."))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("photo.png", b"\x89PNG\r\n\x1a\n\0", "neither a PDF nor UTF-8"),
        ("old.txt", "café".encode("cp1252"), "neither a PDF nor UTF-8"),
        ("huge.txt", b"x" * 1_000_001, "over 1,000,000"),
        ("scan.pdf", pdf(""), "no text"),
        ("cut.pdf", pdf("Text")[:200], "damaged"),
        ("secret.pdf", pdf("Text", "key"), "locked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_attached_is_named_with_the_cause(name, data, cause):
    with pytest.raises(BadInput, match=f"{name} .*{cause}"):
        read_attachment(name, data)


def test_an_export_can_be_read_and_imported_again(app, model, tmp_path):
    model.script = ["<think>Hmm</think>", "Line\u2028two"]
    chat_id = app.chats.send(None, "Hi 🦜", attachments=[Attachment("a.txt", "tides")])
    app.chats.wait(chat_id)
    app.chats.store.set_note(chat_id, "Rain.")
    app.chats.edit(messages_of(app, chat_id)[0].id, "Hello")
    app.chats.set_pinned(messages_of(app, chat_id)[0].id, True)
    chat, store = app.chats.chat(chat_id), app.chats.store
    parts = (chat, app.chats.cast_of(chat), store.messages.with_versions(chat_id))
    assert as_markdown(*parts) == "# Hi 🦜\n\n## User\n\n*Attached: a.txt*\n\nHello\n\n## Assistant\n\nLine\u2028two\n"

    texts = texts_of(app, chat_id)
    (file := tmp_path / "out.jsonl").write_text(as_json_lines(*parts), encoding="utf-8")
    app.chats.delete(chat_id)
    assert run_import([file], app.importer, as_json=True) == 0
    (copy,) = store.chats()
    first = messages_of(app, copy.id)[0]
    assert (texts_of(app, copy.id), copy.note, first.versions) == (texts, "Rain.", 2)
    assert first.pinned and first.attachments == (Attachment("a.txt", "tides"),)


def test_search_finds_every_word_in_any_script_and_only_what_is_on_show(app, model):
    def found(query):
        return [hit.found for hit in app.chats.store.search(query) if hit.place is not None]

    model.script = ["Маяк", ' says "100%"']
    chat = say(app, say(app, None, "The lighthouse keeper"), "灯台守は東京にいます")
    assert found("KEEPER light") == ["keeper"] and found("light nowhere") == []
    assert found("東京") == ["東京"] and found("灯台守") == ["灯台守"]
    assert found("маяк") == ["Маяк"] * 2 and found('"100%"') == ['"100%"'] * 2
    assert found("мА") == ["Ма"] * 2 and found("tH")[0] == "Th" and found("%") == ["%"] * 2  # noqa: RUF001
    assert found("NOT OR *") == found("_") == found(" ") == []

    first, reply, *_, last = messages_of(app, chat)
    app.chats.edit(first.id, "The ferry")
    app.chats.set_deleted(reply.id, True)
    model.script = [" goodbye"]
    app.chats.continue_reply(chat)
    app.chats.wait(chat)
    assert found("keeper") == [] and [hit.place for hit in app.chats.store.search("Маяк goodbye")] == [last.place]
    assert [hit.chat_id for hit in app.chats.store.search("keeper")] == [chat]  # by its name
    app.chats.delete(chat)
    assert found("ferry") == []
