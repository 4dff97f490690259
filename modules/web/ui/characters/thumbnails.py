"""Thumbnails of characters' pictures, made once and kept on the disk."""

import hashlib
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Response

from ....config.storage import write_whole
from ....contracts.errors import BadInput, StorageError
from ....conversation.characters import Character, Characters
from ....conversation.characters.pictures import thumbnail

WIDTHS = (96, 384, 512)
FOREVER = "private, max-age=31536000, immutable"


def avatar_url(character: Character | None) -> str | None:
    return character.picture_url(WIDTHS[0]) if character else None


def thumbnail_route(characters: Characters, cache: Path) -> APIRouter:
    router = APIRouter()

    @router.get("/characters/{character_id}/picture")
    def picture(character_id: str, size: int = WIDTHS[-1], v: str = "") -> Response:
        """`v` changes with the picture, so an address that has it is good for ever."""
        width = next((width for width in WIDTHS if width >= size), WIDTHS[-1])
        with suppress(OSError, BadInput):  # a dropped file may be anything
            if (character := characters.get(character_id)) and character.picture:
                data = _cached(character.picture, width, cache)
                return Response(data, media_type="image/webp", headers={"Cache-Control": FOREVER if v else "no-cache"})
        return Response(status_code=404)

    return router


def _cached(source: Path, width: int, cache: Path) -> bytes:
    status = source.stat()
    key = ascii((source.name, status.st_mtime_ns, status.st_size, width))
    file = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.webp"
    with suppress(OSError):
        return file.read_bytes()
    data = thumbnail(source, width)
    with suppress(StorageError):  # a full disk only makes it slower
        write_whole(file, data)
    return data
