"""Thumbnails of characters' pictures, made once and kept on the disk."""

import hashlib
import io
import secrets
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Response
from PIL import Image, ImageOps

from ...conversation.characters import Character, Characters
from ...conversation.characters.pictures import MAX_PIXELS

WIDTHS = (96, 384, 512)
FOREVER = "private, max-age=31536000, immutable"


def avatar_url(character: Character | None) -> str | None:
    return character.picture_url(WIDTHS[0]) if character else None


def picture_route(characters: Characters, cache: Path) -> APIRouter:
    router = APIRouter()

    @router.get("/characters/{character_id}/picture")
    def picture(character_id: str, size: int = WIDTHS[-1], v: str = "") -> Response:
        """`v` changes with the picture, so an address that has it is good for ever."""
        width = next((width for width in WIDTHS if width >= size), WIDTHS[-1])
        with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # a dropped file may be anything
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
    data = _thumbnail(source, width)
    with suppress(OSError):  # a full disk only makes it slower
        cache.mkdir(parents=True, exist_ok=True)
        (unfinished := file.with_suffix(f".{secrets.token_hex(4)}")).write_bytes(data)
        unfinished.replace(file)
    return data


def _thumbnail(source: Path, width: int) -> bytes:
    with Image.open(source, formats=("PNG", "JPEG", "WEBP", "GIF")) as picture:
        if picture.width * picture.height > MAX_PIXELS:
            raise ValueError("too large to decode")
        small = ImageOps.exif_transpose(picture).convert("RGBA")
    small.thumbnail((width, width * 2))
    small.save(file := io.BytesIO(), "WEBP", quality=85)
    return file.getvalue()
