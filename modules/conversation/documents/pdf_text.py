"""The text of a PDF. Runs in a child process, as one page can take any amount of time and memory."""

import io
from collections.abc import Iterator

import pypdf
from pypdf.generic import DictionaryObject, IndirectObject, NameObject

from ...contracts.errors import BadInput
from ..records import MAX_TEXT_CHARACTERS


def pdf_text(file: tuple[str, bytes]) -> str:
    """`file` is a name and its content. Stops once the text is too long for a message."""
    name, data = file
    text = ""
    try:
        for page in pypdf.PdfReader(io.BytesIO(data)).pages:  # it tries the empty password by itself
            answers = dict.fromkeys(_filled_in(page))  # each button of a group has the group's answer
            text += "\n".join([page.extract_text(), *answers]) + "\n\n"
            if len(text) > MAX_TEXT_CHARACTERS:
                break
    except pypdf.errors.FileNotDecryptedError as error:
        raise BadInput(f"{name} is locked; print it to a new PDF and attach that.") from error
    except Exception as error:  # a damaged file can raise anything
        raise BadInput(f"{name} is damaged or is not a PDF; save it again, or attach its text.") from error
    return text.encode(errors="replace").decode()  # a font's table can name half of a character


def _filled_in(page: pypdf.PageObject) -> Iterator[str]:
    """What is typed into a form, or on top of a page, is kept apart from the page's own text."""
    for entry in page.annotations if isinstance(page.annotations, list) else ():
        if not isinstance(note := entry.get_object(), DictionaryObject):
            continue
        if note.get("/Subtype") == "/FreeText":
            yield _as_text(note.get("/Contents"))
        elif answer := _as_text(note.get_inherited("/V")):
            yield f"{_as_text(note.get_inherited('/TU') or note.get_inherited('/T'))}: {answer}"


def _as_text(value: object) -> str:
    match value:
        case IndirectObject():
            return _as_text(value.get_object())
        case NameObject():  # the state of a box: /Yes, /Off, or the choice's own name
            return value.removeprefix("/")
        case str():
            return value
        case list():
            return ", ".join(map(_as_text, value))
    return ""  # not filled in, or a signature
