"""The text of a file that the user attaches to a message."""

import io
import time

from ..contracts.errors import BadInput
from .records import MAX_TEXT_CHARACTERS, Attachment

MAX_PDF_SECONDS = 60


def read_attachment(name: str, data: bytes) -> Attachment:
    text = _pdf_text(name, data) if data.startswith(b"%PDF-") or name.lower().endswith(".pdf") else _text(name, data)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadInput(f"{name} has over {MAX_TEXT_CHARACTERS:,} characters, the most for a message; attach a part.")
    if not text.strip():
        raise BadInput(f"{name} holds no text; attach another file. A scan needs text recognition (OCR) first.")
    return Attachment(name, text.strip("\n"))


def _text(name: str, data: bytes) -> str:
    refusal = BadInput(f"{name} is neither a PDF nor UTF-8 text; save it as one of those and attach it again.")
    if b"\0" in data:
        raise refusal
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise refusal from error


def _pdf_text(name: str, data: bytes) -> str:
    import pypdf  # few runs need it

    text, deadline = "", time.monotonic() + MAX_PDF_SECONDS
    try:
        for page in pypdf.PdfReader(io.BytesIO(data)).pages:
            text += f"{page.extract_text()}\n\n"
            if len(text) > MAX_TEXT_CHARACTERS or time.monotonic() > deadline:
                break
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError) as error:
        raise BadInput(f"{name} is locked; print it to a new PDF and attach that.") from error
    except Exception as error:  # a damaged file can raise anything
        raise BadInput(f"{name} is damaged or is not a PDF; save it again, or attach its text.") from error
    if time.monotonic() > deadline:
        raise BadInput(f"{name} takes over {MAX_PDF_SECONDS} seconds to read; attach fewer pages.")
    return text.encode(errors="replace").decode()  # a font's table can name half of a character
