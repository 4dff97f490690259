import io

import pytest
from pypdf import PdfWriter
from pypdf.annotations import FreeText
from pypdf.generic import ArrayObject, ContentStream, DictionaryObject, NameObject, TextStringObject

from modules.contracts.errors import BadInput
from modules.conversation.documents.attachments import read_attachment
from modules.conversation.records import Attachment
from tests.support.files import shared
from tests.support.scripted import messages_of, say


def pdf(text, password=None, typed=None, **answers):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, content = PdfWriter(), ContentStream(None, None)
    page = writer.add_blank_page(200, 200)
    font = dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page.update(dictionary(Resources=dictionary(Font=dictionary(F=font))))
    content.set_data(f"BT /F 12 Tf ({text}) Tj ET".encode())
    page.replace_contents(content)
    for name, value in answers.items():  # as a group of two buttons is kept
        field = dictionary(T=TextStringObject(name), V=value)
        for _ in range(2):
            writer.add_annotation(page, dictionary(Subtype=NameObject("/Widget"), Parent=field))
    if typed:
        writer.add_annotation(page, FreeText(text=typed, rect=(0, 0, 99, 20)))
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def test_attachments_reach_the_model_and_stay_with_an_edited_message(app, model):
    files = [read_attachment("a.pdf", pdf("High tide")), read_attachment("b.txt", "\ufeff灯台\r\nkeeper".encode())]
    assert files == [Attachment("a.pdf", "High tide"), Attachment("b.txt", "灯台\nkeeper")]
    chat = app.chats.send(None, "", attachments=files)
    app.chats.edit(messages_of(app, chat)[0].id, "Read these.")
    say(app, chat, "Well?")
    assert all(text in model.last_prompt for text in ("a.pdf", "High tide", "灯台\nkeeper", "Read these."))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("photo.png", b"\x89PNG\r\n\x1a\n\0", "neither a PDF nor text"),
        ("old.txt", "Привет, как дела?".encode("cp1251"), "neither a PDF nor text"),
        ("table.dbf", b"Name\0\0", "NUL characters"),
        ("huge.txt", b"x" * 1_000_001, "over 1,000,000"),
        ("scan.pdf", pdf(""), "no text"),
        ("cut.pdf", pdf("Text")[:200], "damaged"),
        ("secret.pdf", pdf("Text", "key"), "locked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_attached_is_named_with_the_cause(name, data, cause):
    with pytest.raises(BadInput, match=f"{name} .*{cause}"):
        read_attachment(name, data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["café", "Artikel;Preis\nKäse;4,50 €", "El niño comió piña, ¿verdad?", "# coding: gbk\né"]
)
def test_text_is_the_same_however_it_was_saved(text, encoding):
    assert read_attachment("a.txt", text.replace("\n", "\r\n").encode(encoding)).text == text


def test_a_form_is_read_with_its_answers_though_it_is_secured():
    text = TextStringObject
    form = pdf(
        "Lease",
        "",
        "1 May",
        tenant=text("Zoë"),
        pets=NameObject("/Yes"),
        rooms=ArrayObject(map(text, "AB")),
        fax=text(""),
    )
    assert read_attachment("a.pdf", form).text == "Lease\ntenant: Zoë\npets: Yes\nrooms: A, B\n1 May"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("filled_form.pdf", "tenant: Sam Example\nrent: 845 EUR"),
        ("secured_aes256.pdf", "The kettle holds 1.7 litres."),
        ("excel_cp1252.csv", "Artikel;Preis\nKäse;4,50 €"),
        ("powershell_utf16.txt", "Artikel;Preis\nKäse;4,50 €"),
    ],
)
def test_files_that_other_programs_saved(name, words):
    assert words in read_attachment(name, shared(f"samples/reported/{name}").read_bytes()).text


def test_one_page_cannot_outrun_the_limit(monkeypatch):
    monkeypatch.setattr("modules.conversation.documents.attachments.MAX_PDF_SECONDS", 0.1)
    with pytest.raises(BadInput, match=r"slow\.pdf takes over"):
        read_attachment("slow.pdf", pdf("a) Tj " + "q Q " * 2_000_000 + "(b"))
