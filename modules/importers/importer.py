"""Brings files in. A second import adds nothing, a name that is taken overwrites nothing, a bad file stops nothing."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..config.presets import Presets
from ..config.store import SettingsStore
from ..contracts.errors import LongtalkError
from ..conversation.characters import Character, Characters
from ..conversation.characters.lorebook import Lorebook
from ..conversation.storage.chats import ChatStore
from .character_index import CharacterIndex
from .chat_index import ChatIndex
from .chats import ChatLog
from .master_presets import MasterPreset
from .presets import Preset
from .reading import Item, read_item
from .results import Result
from .saving import save_lorebook, save_master_preset, save_model_folder, save_preset, save_settings
from .settings import ImportedSettings
from .sources import Source, sources_in


class Importer:
    def __init__(self, characters: Characters, chats: ChatStore, presets: Presets, settings: SettingsStore) -> None:
        self._characters, self._chats, self._presets, self._settings = characters, chats, presets, settings

    def run(self, paths: Sequence[Path]) -> Iterator[Result]:
        """One result a file, in the order of `paths`."""
        sources = [source for path in paths for source in _sources_or_failure(path)]
        characters = CharacterIndex(self._characters, [source.path for source in sources])
        chats = ChatIndex(self._chats, characters)
        waiting: deque[Result | tuple[Source, Item]] = deque()
        with self._characters.batch():
            for source in sources:
                waiting.append(source if isinstance(source, Result) else self._begin(source, characters, chats))
                while waiting and isinstance(done := waiting[0], Result):
                    waiting.popleft()
                    yield done
        for step in waiting:
            yield step if isinstance(step, Result) else self._save(*step, characters, chats)

    def _begin(self, source: Source, characters: CharacterIndex, chats: ChatIndex) -> Result | tuple[Source, Item]:
        """Chats name characters and settings name presets, so they wait until every file has been read."""
        path = source.path
        try:
            if path.is_dir():
                return save_model_folder(path, self._settings)
            if result := characters.as_picture(path):
                return result
            item = read_item(path, self._settings.current.max_new_tokens)
        except (LongtalkError, OSError) as error:
            return _failure(path, error)
        if isinstance(item, ChatLog | ImportedSettings):
            return source, item
        return self._save(source, item, characters, chats)

    def _save(self, source: Source, item: Item, characters: CharacterIndex, chats: ChatIndex) -> Result:
        try:
            match item:
                case Character():
                    return characters.save(source.path, item)
                case Lorebook():
                    return save_lorebook(source.path, item, self._characters.lorebooks)
                case ChatLog():
                    return chats.save(source.path, item)
                case Preset():
                    return save_preset(source.path, item, self._presets)
                case MasterPreset():
                    return save_master_preset(source, item, self._presets, self._settings)
                case ImportedSettings():
                    return save_settings(source, item, self._presets, self._settings)
        except (LongtalkError, OSError) as error:
            return _failure(source.path, error)


def _sources_or_failure(path: Path) -> Sequence[Source | Result]:
    try:
        return sources_in(path)
    except (LongtalkError, OSError) as error:
        return [_failure(path, error)]


def _failure(path: Path, error: LongtalkError | OSError) -> Result:
    return Result.failure(path, f"It cannot be read ({error.strerror})." if isinstance(error, OSError) else str(error))
