"""People edit config.json in Notepad, which may put a byte order mark before it. transformers cannot read past one."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

# A configuration, a shard index, a tokenizer, and a model's own code.
SUFFIXES = {".json", ".jinja", ".txt", ".model", ".tiktoken", ".py"}


@contextmanager
def without_byte_order_marks(folder: str) -> Iterator[str]:
    """The folder itself, or else a clean copy of it without the weights."""
    if not any(map(_is_marked, Path(folder).glob("*.json"))):
        yield folder
        return
    with TemporaryDirectory() as copy:
        for file in Path(folder).iterdir():
            if file.suffix in SUFFIXES and file.is_file():
                Path(copy, file.name).write_bytes(file.read_bytes().removeprefix(BOM_UTF8))
        yield copy


def _is_marked(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(BOM_UTF8)) == BOM_UTF8
