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
from .chats import Log
from .history import History
from .presets import Preset
from .reading import Item, read_item
from .results import Result
from .saving import keep_lorebook, keep_model_folder, keep_preferences, keep_preset, keep_setup
from .settings import Preferences
from .setups import Setup
from .sources import Source, sources_in


class Importer:
    def __init__(self, characters: Characters, chats: ChatStore, presets: Presets, settings: SettingsStore) -> None:
        self._characters, self._chats, self._presets, self._settings = characters, chats, presets, settings

    def run(self, paths: Sequence[Path]) -> Iterator[Result]:
        """One result a file, in the order of `paths`."""
        sources = [source for path in paths for source in _sources_or_failure(path)]
        character_index = CharacterIndex(self._characters, [source.path for source in sources])
        history = History(self._chats, character_index)
        waiting: deque[Result | tuple[Source, Item]] = deque()
        with self._characters.batch():
            for source in sources:
                waiting.append(source if isinstance(source, Result) else self._begin(source, character_index, history))
                while waiting and isinstance(done := waiting[0], Result):
                    waiting.popleft()
                    yield done
        for step in waiting:
            yield step if isinstance(step, Result) else self._keep(*step, character_index, history)

    def _begin(self, source: Source, character_index: CharacterIndex, history: History) -> Result | tuple[Source, Item]:
        """Chats name characters and settings name presets, so they wait until every file has been read."""
        path = source.path
        try:
            if path.is_dir():
                return keep_model_folder(path, self._settings)
            if result := character_index.as_picture(path):
                return result
            item = read_item(path, self._settings.current.max_new_tokens)
        except (LongtalkError, OSError) as error:
            return _failure(path, error)
        return (
            (source, item)
            if isinstance(item, Log | Preferences)
            else self._keep(source, item, character_index, history)
        )

    def _keep(self, source: Source, item: Item, character_index: CharacterIndex, history: History) -> Result:
        try:
            match item:
                case Character():
                    return character_index.keep(source.path, item)
                case Lorebook():
                    return keep_lorebook(source.path, item, self._characters.lorebooks)
                case Log():
                    return history.keep(source.path, item)
                case Preset():
                    return keep_preset(source.path, item, self._presets)
                case Setup():
                    return keep_setup(source, item, self._presets, self._settings)
                case Preferences():
                    return keep_preferences(source, item, self._presets, self._settings)
        except (LongtalkError, OSError) as error:
            return _failure(source.path, error)


def _sources_or_failure(path: Path) -> Sequence[Source | Result]:
    try:
        return sources_in(path)
    except (LongtalkError, OSError) as error:
        return [_failure(path, error)]


def _failure(path: Path, error: LongtalkError | OSError) -> Result:
    return Result.failure(path, f"It cannot be read ({error.strerror})." if isinstance(error, OSError) else str(error))
