import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from modules.config.presets import Presets
from modules.config.store import SettingsStore
from modules.contracts.signal import Signal
from modules.conversation.characters import Characters
from modules.conversation.storage.chats import ChatStore
from modules.conversation.storage.database import Database
from modules.importers.importer import Importer


@dataclass
class Home:
    """A user's Longtalk, and a folder of files from elsewhere."""

    elsewhere: Path
    characters: Characters
    chats: ChatStore
    presets: Presets
    settings: SettingsStore

    @property
    def importer(self):
        return Importer(self.characters, self.chats, self.presets, self.settings)

    def file(self, name, content):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path = self.elsewhere / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run(self, *paths):
        return list(self.importer.run(paths))

    def bring(self, name, content):
        (result,) = self.run(self.file(name, content))
        return result


@pytest.fixture
def home(tmp_path):
    root, changed = tmp_path / "longtalk", Signal()
    root.mkdir()
    settings = SettingsStore(root / "settings.yaml", changed)
    with closing(Database(root / "chats.sqlite3")) as database:
        characters, chats = Characters(root / "characters", changed), ChatStore(database, changed)
        yield Home(tmp_path / "elsewhere", characters, chats, Presets(root / "presets", settings), settings)
