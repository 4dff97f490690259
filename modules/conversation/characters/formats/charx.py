"""CHARX: a zip archive with a V3 card and its pictures. Two members are read, and nothing is unpacked to disk."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

from ....contracts.errors import BadInput
from .documents import parse_json

MAX_MEMBER_BYTES = 64 << 20


def holds_archive(path: Path) -> bool:
    """By its bytes, whatever it is called. Risu also puts a CHARX at the end of a JPEG."""
    with path.open("rb") as file:
        start = file.read(4)
        return start == b"PK\x03\x04" or (start.startswith(b"\xff\xd8") and zipfile.is_zipfile(file))


def charx_card(path: Path) -> Any:
    card = _member(path, "card.json")
    if card is None:
        raise BadInput("The archive has no card.json, so it is not a CHARX card; unpack it, and import the folder.")
    return parse_json(card)


def charx_picture(path: Path, assets: Any) -> bytes | None:
    """The icon that is named main, else the first. Addresses outside the archive are not followed."""
    listed = assets if isinstance(assets, list) else []
    icons = [asset for asset in listed if isinstance(asset, dict) and asset.get("type") == "icon"]
    for icon in sorted(icons, key=lambda icon: icon.get("name") != "main"):
        scheme, _, name = str(icon.get("uri")).partition("://")
        if scheme in ("embeded", "embedded"):  # the first is the specification's spelling
            return _member(path, name)
    return None


def charx_extras(path: Path) -> int:
    """How many files it has beside the card and one picture."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("x_meta/")]
    return max(len(names) - 2, 0)


def _member(path: Path, name: str) -> bytes | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if name not in archive.namelist():
                return None
            member = archive.getinfo(name)
            if member.file_size > MAX_MEMBER_BYTES:
                raise BadInput(f"{name} unpacks to over {MAX_MEMBER_BYTES >> 20} MB, the limit inside an archive.")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without bound
                raise BadInput("The archive uses an unusual compression; pack it again as an ordinary zip.")
            with archive.open(member) as file:
                return file.read(member.file_size)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError) as error:
        raise BadInput("The archive is damaged or has a password; download it again.") from error
