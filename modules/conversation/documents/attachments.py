"""The text of a file that the user attaches to a message."""

from contextlib import closing

import charset_normalizer

from ...contracts.errors import BadInput
from ...runtime.limited_process import LimitedProcess, LimitExceeded
from ..records import MAX_TEXT_CHARACTERS, Attachment

MAX_PDF_SECONDS = 60
MAX_PDF_BYTES = 1 << 30
# Given every code page to choose from, the library takes short French or Spanish texts for other languages.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_attachment(name: str, data: bytes) -> Attachment:
    text = _pdf_text(name, data) if data.startswith(b"%PDF-") or name.lower().endswith(".pdf") else _text(name, data)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadInput(f"{name} has over {MAX_TEXT_CHARACTERS:,} characters, the most for a message; attach a part.")
    if not text.strip():
        raise BadInput(f"{name} holds no text; attach another file. A scan needs text recognition (OCR) first.")
    return Attachment(name, text.strip("\n"))


def _text(name: str, data: bytes) -> str:
    match = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise BadInput(f"{name} is neither a PDF nor text in a known encoding; save it as a PDF or as UTF-8 text.")
    if "\0" in (text := str(match)):
        raise BadInput(f"{name} has NUL characters, as files that are not text do; save it as a PDF or as UTF-8 text.")
    return text


def _pdf_text(name: str, data: bytes) -> str:
    from .pdf_text import pdf_text  # few runs need pypdf

    try:
        with closing(LimitedProcess(pdf_text, MAX_PDF_BYTES)) as reader:
            return reader.call((name, data), MAX_PDF_SECONDS)
    except LimitExceeded as error:
        raise BadInput(
            f"{name} takes over {MAX_PDF_SECONDS} seconds or {MAX_PDF_BYTES >> 30} GB of memory to read; "
            "attach fewer pages, or its text."
        ) from error
