"""Characters' pictures, and the cards that they carry."""

import base64
import io
import json
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from ...contracts.errors import BadInput
from .formats.documents import MAX_FILE_BYTES, parse_json

SUFFIXES = (".png", ".webp", ".jpg", ".jpeg", ".gif")
MAX_PIXELS = 64_000_000
CONVERTED_SIZE = (1536, 1536)  # a photograph at its full size would make a huge PNG
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CARD_KEYWORDS = (b"ccv3", b"chara")  # the newer one wins
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_DAMAGED = "The picture is damaged or cut short; download it again."


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def holds_picture(path: Path) -> bool:
    """By its first bytes, whatever it is called."""
    with path.open("rb") as file:
        return file.read(8).startswith((PNG_SIGNATURE, b"RIFF", b"\xff\xd8\xff", b"GIF8"))


def embedded_card(file: BinaryIO) -> Any:
    """The card in a picture, or None. Most keep it after the pixels, which are skipped, not decoded."""
    if file.read(len(PNG_SIGNATURE)) != PNG_SIGNATURE:
        return _card_in_exif(file)
    stream = PngImagePlugin.PngStream(file)
    try:
        for kind, start, length in _card_chunks(file):
            file.seek(start)
            stream.call(kind, start, length)
        texts = {keyword.lower().encode("latin-1"): str(text) for keyword, text in stream.im_text.items()}
        text = next(filter(None, map(texts.get, _CARD_KEYWORDS)), None)
        return text and parse_json(base64.b64decode(f"{text}=="))  # some writers leave the padding off
    except (OSError, SyntaxError, ValueError, BadInput) as error:
        raise BadInput("The card inside this picture is damaged or cut short; download it again.") from error


def as_png(data: bytes) -> bytes:
    """Any usual picture as a PNG with no card in it. A PNG keeps its own pixels."""
    with _opened(io.BytesIO(data)) as picture:
        if picture.format != "PNG":
            return _encoded(_scaled(picture, CONVERTED_SIZE))
        picture.verify()
    return _without_cards(data)


def thumbnail(path: Path, width: int) -> bytes:
    """As WebP."""
    with _opened(path) as picture:
        return _encoded(_scaled(picture, (width, 2 * width)), "WEBP")


def blank_png() -> bytes:
    """A card is a picture, even for a character who has none."""
    return _encoded(Image.new("RGB", (400, 600), "#0f766b"))


def with_cards(png: bytes, cards: Mapping[str, Any]) -> bytes:
    """Put each card in a text chunk of its keyword. SillyTavern reads only the uncompressed kind."""
    *_, (_, last_start, _) = _chunks(io.BytesIO(png))
    end = last_start - 8
    bodies = [
        b"tEXt%s\0%s" % (key.encode(), base64.b64encode(json.dumps(card).encode())) for key, card in cards.items()
    ]
    chunks = [struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in bodies]
    return b"".join([png[:end], *chunks, png[end:]])


@contextmanager
def _opened(source: Path | BinaryIO) -> Iterator[Image.Image]:
    too_large = f"The picture has over {MAX_PIXELS // 10**6} million pixels; make it smaller."
    try:
        with Image.open(source, formats=("PNG", "JPEG", "WEBP", "GIF")) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise BadInput(too_large)
            yield picture
    except Image.DecompressionBombError as error:
        raise BadInput(too_large) from error
    except UnidentifiedImageError as error:
        raise BadInput("That is not a picture that Longtalk reads; use PNG, JPEG, WebP or GIF.") from error
    except (OSError, SyntaxError, ValueError, IndexError, struct.error) as error:
        raise BadInput(_DAMAGED) from error


def _scaled(picture: Image.Image, size: tuple[int, int]) -> Image.Image:
    picture.draft(None, size)  # a JPEG is decoded no larger than it need be
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    upright.thumbnail(size)
    return upright


def _encoded(picture: Image.Image, kind: str = "PNG") -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, quality=85)
    return file.getvalue()


def _card_in_exif(file: BinaryIO) -> Any:
    """TavernAI's WebP cards have JSON as their comment, or its bytes as a list of numbers."""
    with _opened(file) as picture:
        comment = picture.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment, b"")
        comment = comment if isinstance(comment, bytes) else str(comment).encode()
        comment = comment.removeprefix(b"ASCII").strip(b"\0 ")
        if re.fullmatch(rb"123,[\d,]+", comment):
            comment = bytes(map(int, comment.split(b",")))
    return parse_json(comment) if comment.startswith(b"{") else None


def _without_cards(png: bytes) -> bytes:
    kept, position = [], 0
    for _, start, length in _card_chunks(io.BytesIO(png)):
        kept.append(png[position : start - 8])
        position = start + length + 4
    return b"".join([*kept, png[position:]])


def _card_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    for kind, start, length in _chunks(file):
        if kind in _TEXT_CHUNKS and file.read(6).partition(b"\0")[0].lower() in _CARD_KEYWORDS:
            yield kind, start, length


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each chunk up to the last, and the start and length of its data, where the file then stands."""
    position, kind = len(PNG_SIGNATURE), b""
    while kind != b"IEND":
        file.seek(position)
        header = file.read(8)
        length, kind = int.from_bytes(header[:4]), header[4:]
        if len(header) < 8 or not kind.isalpha() or position + length > MAX_FILE_BYTES:
            raise BadInput(_DAMAGED)
        yield kind, position + 8, length
        position += length + 12
