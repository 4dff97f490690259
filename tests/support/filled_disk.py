"""Run in a small file system, which it fills to the last byte before each start."""

import sys
from contextlib import suppress
from pathlib import Path

from modules.app import open_services
from modules.config.command_line import parse_flags
from modules.conversation.records import NewChat, NewMessage
from tests.support.scripted import ScriptedModel, texts_of


def main(folder):
    def start():
        return open_services(parse_flags(["--user-data-dir", str(folder)]), ScriptedModel().launch)

    def fill():
        with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    with start() as app:
        chats = [app.chats.store.create(NewChat("Long", [NewMessage("user", ["Word " * 9000])])) for _ in range(20)]
    for _ in range(2):  # the reserve makes room for the first, and a backup for the second
        fill()
        with start() as app:
            assert [chat.id for chat in app.chats.store.chats()] == chats[::-1] and texts_of(app, chats[0])
            app.chats.delete(chats.pop())
            assert len(app.chats.store.chats()) == len(chats)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
