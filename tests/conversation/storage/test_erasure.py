import stat
import sys

import pytest

from modules.conversation.records import Attachment, NewChat, NewMessage
from modules.conversation.storage import maintenance
from modules.conversation.storage.database import Database
from modules.conversation.storage.pages import Page
from modules.conversation.storage.quotes import without_quotes
from tests.support.files import files_holding
from tests.support.scripted import messages_of, say, texts_of, wait_until

# The search index keeps trigrams, each less what it shares with the one before. These letters are in nothing else.
MARK = "ᚠ"
SECRET = f"The safe opens with ᚢᚦ{MARK}{MARK}{MARK} and a brass key."
OTHER = "The safe was bought in Leeds by my late aunt."
CHATTER = [f"It rained again on day {day}, and the bus was late." for day in range(40)]


@pytest.fixture
def start(start_app, tmp_path):
    settings = "max_prompt_tokens: 300\nlong_term_memory-model: ''\nlong_term_memory-other_chats: true"
    (tmp_path / "settings.yaml").write_text(settings)
    return lambda: start_app("--extensions", "long_term_memory")


def chat_that_recalls(app):
    chat = app.chats.store.create(NewChat(SECRET, [NewMessage("user", [text]) for text in (SECRET, OTHER, *CHATTER)]))
    assert MARK in messages_of(app, say(app, chat, "What about the safe?"))[-1].recalled
    return chat


def another_that_recalls(app):
    chat = app.chats.store.create(NewChat("Another", [NewMessage("user", [text]) for text in CHATTER]))
    assert MARK in messages_of(app, say(app, chat, "Brass key? Safe?"))[-1].recalled
    return chat


def all_on_show(app):
    chats = app.chats.store.chats()
    prompts = [app.chats.prompt_for(chat, model := app.models.require()).ids for chat in chats]
    shown = [(messages_of(app, chat.id), app.outbox.drafts.open_edits(chat.id)) for chat in chats]
    return repr([chats, shown, app.chats.store.search("safe"), [*map(model.process.decode, prompts)]])


def test_remove_hides_everywhere_at_once_and_undo_brings_all_back(start):
    with start() as app:
        chat = chat_that_recalls(app)
        elsewhere = another_that_recalls(app)
        secret, *_, reply = messages_of(app, chat)
        app.outbox.drafts.set_edit(secret.id, SECRET + " Or so.")
        app.chats.set_deleted(secret.id, True)
        assert MARK not in all_on_show(app)
        assert app.chats.chat(chat).title == OTHER and OTHER in messages_of(app, chat)[-1].recalled
        app.chats.set_deleted(secret.id, False)
        app.chats.erase_removed(secret.id)  # from a tab that has not seen the Undo
        assert app.chats.chat(chat).title == SECRET and messages_of(app, chat)[-1] == reply
        assert MARK in messages_of(app, elsewhere)[-1].recalled


@pytest.mark.parametrize("when", ["asked", "late", "stop", "kill", "chat"])
def test_what_is_erased_is_in_no_file(start, tmp_path, monkeypatch, when):
    with start() as app:
        chat = chat_that_recalls(app)
        elsewhere = another_that_recalls(app)
    assert any("backup" in name for name in files_holding(tmp_path, MARK))
    if when == "late":
        monkeypatch.setattr(maintenance, "ROUND_SECONDS", 0.01)
        monkeypatch.setattr(maintenance, "UNDO_SECONDS", 0)
    with start() as app:
        secret = messages_of(app, chat)[0]
        app.outbox.drafts.set(chat, "text", SECRET)
        app.outbox.drafts.set(chat, "text", "")
        app.outbox.drafts.set_edit(secret.id, SECRET)
        app.chats.edit(secret.id, f"{MARK}!")
        app.chats.delete(chat) if when == "chat" else app.chats.set_deleted(secret.id, True)
        if when == "asked":
            app.chats.erase_removed(secret.id)
        if when == "kill":
            app.chats.store.messages.erase_removed = lambda **_: None
        elif when != "stop":
            wait_until(lambda: not files_holding(tmp_path, MARK), seconds=10)
    assert bool(files_holding(tmp_path, MARK)) == (when == "kill")
    with start() as app:
        assert not files_holding(tmp_path, MARK)
        assert (OTHER in messages_of(app, elsewhere)[-1].recalled) == (when != "chat")


def test_a_kill_in_mid_erasure_leaves_nothing_after_the_next_start(start_app, tmp_path, monkeypatch):
    with start_app() as app:
        chat = say(app, None, SECRET)
    with monkeypatch.context() as patch, start_app() as app:
        patch.setattr(Database, "_finish_erasing", lambda _: None)
        app.chats.delete(chat)
    assert files_holding(tmp_path, MARK)
    with start_app():
        assert not files_holding(tmp_path, MARK)


def test_titles_go_with_their_message_but_a_name_that_was_typed_stays(app, tmp_path):
    chat = say(app, app.chats.role_play.open("Quill"), SECRET * 3)
    greeting, secret, _ = messages_of(app, chat)
    early, whole = app.chats.branch(greeting.id), app.chats.branch(secret.id)
    named = say(app, None, "Hello")
    app.chats.store.rename(named, "Mine")
    filed = app.chats.send(None, "", attachments=[Attachment(f"{MARK}.txt", SECRET)])
    assert app.chats.chat(filed).title == f"{MARK}.txt"

    app.chats.set_deleted(secret.id, True)
    assert MARK in app.chats.chat(whole).title and MARK not in app.chats.chat(early).title
    for message in (secret, messages_of(app, whole)[1], messages_of(app, named)[0], messages_of(app, filed)[0]):
        app.chats.set_deleted(message.id, True)
        app.chats.erase_removed(message.id)
    titles = [app.chats.chat(each).title for each in (chat, early, whole, named, filed)]
    assert titles == ["Quill", "Branch of Quill", "Branch of Quill", "Mine", "Untitled"]
    assert not files_holding(tmp_path, MARK)
    assert app.chats.chat(say(app, filed, "Anew")).title == "Anew"


def test_a_deleted_page_is_in_no_file(start_app, tmp_path):
    with start_app() as app:
        page = app.notebook.save(Page("", 0, SECRET, SECRET))
    with start_app() as app:
        app.notebook.delete(page.id)
        assert not files_holding(tmp_path, MARK)


def test_an_extension_that_is_off_loses_what_it_derived(start_app, install, tmp_path):
    install("digest", f"def setup(host): (host.derived_folder() / 'notes').write_bytes({SECRET.encode()})")
    with start_app("--extensions", "digest") as app:
        app.extensions.use([])
    with start_app() as app:
        assert files_holding(tmp_path, MARK) and not [*tmp_path.glob("*chats-eras*")]  # nothing is erased yet
        app.chats.delete(say(app, None, SECRET))
        assert not files_holding(tmp_path, MARK) and texts_of(app, say(app, None, "Hi"))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("{{user}} loves Bob", "Anna loves Bob"),
        ("金庫の番号は一二三四です。誰にも言うな。", "金庫の番号は一二三四です。 誰にも言うな。"),
        ("One.\n\nPIN: 4711\nand then a good deal more", "PIN: 4711 and then"),
        ("<think>Hm.</think>4711", "4711"),
        ("The key is " + "0a1b" * 100, "1b0a" * 20),
    ],
)
def test_a_quote_is_known_however_it_was_cut_or_filled(text, line):
    kept = f"Earlier:\n- Anna: {OTHER}"
    assert without_quotes([f"{kept}\n- Anna: {line}", f"Earlier:\n- Anna: {line}"], [text]) == [kept, ""]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_the_users_words_are_for_their_account_alone(start, tmp_path):
    def open_to_others():
        paths = [path for path in tmp_path.rglob("*") if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
        return {path.name for path in paths} - {"models", "tiny", "loras", "cache", "last-model.txt", ".in-use"}

    with start() as app:
        app.chats.delete(say(app, None, "Hi"))
        app.presets.save_current("Mine")
        app.characters.duplicate(app.characters.get("Quill"))
        assert (tmp_path / "chats.sqlite3-wal").exists()
        assert all(name.startswith("vectors") for name in open_to_others())  # they lie in a closed folder
    for path in tmp_path.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o755)
    with start():
        assert not open_to_others()
