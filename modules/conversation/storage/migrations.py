"""The schema of the chats' database, as the steps that led to it."""

from sqlite3 import Connection

from ...contracts.messages import reasoning_of, text_of
from ..records import merged_reasoning, split_reasoning
from .parts import to_columns

# Entry N takes a database from version N to N + 1. A released entry never changes.
MIGRATIONS = (
    """
    CREATE TABLE chats (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        head_id INTEGER,  -- the newest message of the branch on show
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL
    );
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        chat_id TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        parent_id INTEGER,
        role TEXT NOT NULL,
        content TEXT NOT NULL,
        model TEXT,
        ending TEXT,  -- stop, length, cancelled or error; NULL until a reply is finished
        problem TEXT,
        created_at REAL NOT NULL
    );
    CREATE INDEX messages_by_chat ON messages (chat_id);
    """,
    # A chat becomes a row of positions (`place`). The messages at one are its versions, and one of them is chosen.
    """
    ALTER TABLE chats ADD character_id TEXT;
    ALTER TABLE chats ADD character_name TEXT;  -- for when the character's file is gone
    ALTER TABLE chats ADD note TEXT NOT NULL DEFAULT '';
    ALTER TABLE chats ADD fingerprint TEXT;  -- of an imported chat
    ALTER TABLE chats ADD revision INTEGER NOT NULL DEFAULT 0;  -- counts every change but a reply's growth
    CREATE UNIQUE INDEX chats_by_fingerprint ON chats (fingerprint);
    CREATE INDEX chats_by_use ON chats (updated_at);

    ALTER TABLE messages ADD place INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD chosen INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD pinned INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD deleted INTEGER NOT NULL DEFAULT 0;  -- kept for Undo, until the next start
    ALTER TABLE messages ADD attachments TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE messages ADD for_model TEXT;  -- where an extension has the model read another text
    ALTER TABLE messages ADD recalled TEXT NOT NULL DEFAULT '';  -- what extensions added to this reply's prompt

    CREATE INDEX messages_by_parent ON messages (parent_id);
    WITH RECURSIVE depths (id, depth) AS (
        SELECT id, 0 FROM messages WHERE parent_id IS NULL
        UNION ALL SELECT messages.id, depth + 1 FROM messages JOIN depths ON parent_id = depths.id
    ) UPDATE messages SET place = depth FROM depths WHERE depths.id = messages.id;
    WITH RECURSIVE path (id) AS (
        SELECT head_id FROM chats UNION ALL SELECT parent_id FROM messages JOIN path USING (id)
    ) UPDATE messages SET chosen = 1 WHERE id IN path;
    UPDATE messages SET ending = 'stop' WHERE role != 'assistant';
    DROP INDEX messages_by_parent;
    DROP INDEX messages_by_chat;
    ALTER TABLE messages DROP parent_id;
    ALTER TABLE chats DROP head_id;

    CREATE INDEX messages_by_place ON messages (chat_id, place);
    CREATE UNIQUE INDEX messages_on_show ON messages (chat_id, place) WHERE chosen AND NOT deleted;
    CREATE INDEX messages_pinned ON messages (chat_id, place) WHERE pinned;

    -- Trigrams, because Chinese and Japanese have no spaces. A reply is indexed once it has ended.
    CREATE VIRTUAL TABLE search USING fts5 (text, content = '', tokenize = trigram, detail = none);
    INSERT INTO search (rowid, text) SELECT id, content FROM messages WHERE ending NOT NULL;
    CREATE TRIGGER message_added AFTER INSERT ON messages WHEN new.ending NOT NULL BEGIN
        INSERT INTO search (rowid, text) VALUES (new.id, new.content);
    END;
    CREATE TRIGGER message_erased AFTER DELETE ON messages WHEN old.ending NOT NULL BEGIN
        INSERT INTO search (search, rowid, text) VALUES ('delete', old.id, old.content);
    END;
    CREATE TRIGGER message_changed AFTER UPDATE OF content, ending ON messages
    WHEN old.ending NOT NULL OR new.ending NOT NULL BEGIN
        INSERT INTO search (search, rowid, text) SELECT 'delete', old.id, old.content WHERE old.ending NOT NULL;
        INSERT INTO search (rowid, text) SELECT new.id, new.content WHERE new.ending NOT NULL;
    END;

    CREATE TABLE pages (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        revision INTEGER NOT NULL,
        updated_at REAL NOT NULL,
        memory TEXT NOT NULL,
        text TEXT NOT NULL
    );
    -- What the model last added to a page. It lies apart, so that a token does not rewrite a novel.
    CREATE TABLE passages (
        page_id TEXT PRIMARY KEY REFERENCES pages ON DELETE CASCADE,
        text TEXT NOT NULL,
        problem TEXT
    );
    """,
    """
    CREATE TABLE drafts (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        chat_id TEXT REFERENCES chats ON DELETE CASCADE,  -- NULL in a chat that has not begun
        queued INTEGER NOT NULL DEFAULT 0,  -- otherwise it is in the box
        text TEXT NOT NULL DEFAULT '',
        beginning TEXT NOT NULL DEFAULT '',
        uses_beginning INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX drafts_by_chat ON drafts (chat_id);
    CREATE TABLE draft_files (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        draft_id INTEGER NOT NULL REFERENCES drafts ON DELETE CASCADE,
        name TEXT NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX draft_files_by_draft ON draft_files (draft_id);
    CREATE TABLE open_edits (
        message_id INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
        text TEXT NOT NULL
    );

    ALTER TABLE chats ADD character_nickname TEXT NOT NULL DEFAULT '';
    CREATE INDEX chats_by_character ON chats (character_id);
    CREATE INDEX messages_with_nul ON messages (id) WHERE instr(content, char(0));  -- for search
    """,
    # From here on, `deleted` is the time of the removal.
    """
    ALTER TABLE chats ADD hidden_title TEXT;  -- one that quotes a removed message, for Undo
    CREATE INDEX messages_removed ON messages (id) WHERE deleted;
    CREATE INDEX messages_unfinished ON messages (id) WHERE ending IS NULL;
    """,
    # A version has parts; see parts.py. Until here, a reply's reasoning stood in its text, in the model's tags.
    """
    ALTER TABLE messages ADD parts TEXT;
    ALTER TABLE messages ADD speaker TEXT NOT NULL DEFAULT '';
    ALTER TABLE messages ADD tokens INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD seconds REAL NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD reasoning_seconds REAL NOT NULL DEFAULT 0;
    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY,
        message_id INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
        parts TEXT NOT NULL
    );
    CREATE INDEX pieces_by_message ON pieces (message_id);

    UPDATE messages SET
        parts = list_reasoning(CAST(content AS BLOB), CAST(for_model AS BLOB)),
        content = answer_of(CAST(content AS BLOB)),
        for_model = nullif(answer_of(CAST(for_model AS BLOB)), answer_of(CAST(content AS BLOB)))
    WHERE role = 'assistant' AND (for_model NOT NULL OR content != answer_of(CAST(content AS BLOB)));
    """,
)


def version_of(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: Connection, to: int = len(MIGRATIONS)) -> None:
    version = version_of(db)
    # They take bytes, since text would end at a NUL.
    db.create_function("answer_of", 1, _answer_of)
    db.create_function("list_reasoning", 2, _list_reasoning)
    for number, script in enumerate(MIGRATIONS[version:to], start=version + 1):
        db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")


def _answer_of(reply: bytes | None) -> str | None:
    return None if reply is None else text_of(split_reasoning(reply.decode(errors="replace")))


def _list_reasoning(*replies: bytes | None) -> str | None:
    forms = (reasoning_of(split_reasoning(each.decode(errors="replace"))) for each in replies if each)
    return to_columns(merged_reasoning(forms))[1]
