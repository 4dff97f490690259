from modules.contracts.messages import Reasoning, Text
from modules.conversation.export import as_json_lines, as_markdown
from modules.conversation.records import Attachment
from modules.importers.command import run_import
from tests.support.scripted import messages_of, texts_of


def test_an_export_can_be_read_and_imported_again(app, tmp_path):
    chat_id = app.chats.send(None, "Hi 🦜", attachments=[Attachment("a.txt", "tides")])
    app.chats.wait(chat_id)
    app.chats.store.messages.rewrite_reply(
        messages_of(app, chat_id)[1].id, [Reasoning("Hmm"), Text("Line\u2028two")], None
    )
    app.chats.store.set_note(chat_id, "Rain.")
    app.chats.edit(messages_of(app, chat_id)[0].id, "Hello")
    app.chats.set_pinned(messages_of(app, chat_id)[0].id, True)
    chat, store = app.chats.chat(chat_id), app.chats.store
    parts = (chat, app.chats.participants_of(chat), store.messages.with_versions(chat_id))
    assert as_markdown(*parts) == "# Hi 🦜\n\n## User\n\n*Attached: a.txt*\n\nHello\n\n## Assistant\n\nLine\u2028two\n"

    texts = texts_of(app, chat_id)
    (file := tmp_path / "out.jsonl").write_text(as_json_lines(*parts), encoding="utf-8")
    app.chats.delete(chat_id)
    assert run_import([file], app.importer, as_json=True) == 0
    (copy,) = store.chats()
    first = messages_of(app, copy.id)[0]
    assert (texts_of(app, copy.id), copy.note, first.versions) == (texts, "Rain.", 2)
    assert messages_of(app, copy.id)[1].parts[0] == Reasoning("Hmm")
    assert first.pinned and first.attachments == (Attachment("a.txt", "tides"),)
