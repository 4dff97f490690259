"""Input that would stand for gigabytes is refused with its cause, by a process that cannot have them."""

import base64
import io
import json
import resource
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

from modules.web import guard
from tests.support.files import ROOT
from tests.support.servers import client_of

MEMORY_CAP_BYTES = 400 << 20


def png(side, **texts):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    packed = [b"zTXt%s\0\0%s" % (key.encode(), zlib.compress(text, 1)) for key, text in texts.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, *packed, b"IDAT", b"IEND"]))


def archive(size):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        zipped.writestr("card.json", bytes(size))
    return file.getvalue()


def test_files(tmp_path):
    aliases = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    card = base64.b64encode(json.dumps({"name": "Amy", "description": "Tall"}).encode())
    files = {
        "vast.png": (png(50_000, chara=card), "64 million pixels"),
        "packed.png": (png(4, chara=bytes(MEMORY_CAP_BYTES)), "damaged"),
        "packed.charx": (archive(MEMORY_CAP_BYTES), "over 64 MB"),
        "aliases.yaml": (aliases.encode(), "over 32 MB"),
        "deep.json": (b"[" * 1_000_000, "64 levels"),
        "deep.yaml": (b"[" * 1_000_000, "nest"),
        "huge.jsonl": (b"", "larger than 256 MB"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "huge.jsonl").open("wb") as sparse:
        sparse.truncate(8 << 30)

    result = subprocess.run(
        [sys.executable, ROOT / "server.py", "--user-data-dir", "home", "--import", *files],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES)),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    reports = result.stdout.replace("\n    ", " ").splitlines()
    for report, (name, (_, cause)) in zip(reports[:-1], files.items(), strict=True):
        assert report.startswith(name) and cause in report


@pytest.mark.parametrize("route", ["/v1/completions", "/attachments?name=a.txt"])
def test_a_request(app, route):
    answer = client_of(app).post(route, content=bytes(guard.MAX_BODY_BYTES + 1))
    assert answer.status_code == 413 and "32 MB" in answer.text


def test_a_collection_of_cards_may_be_larger_than_a_request(app, monkeypatch):
    monkeypatch.setattr(guard, "MAX_BODY_BYTES", 100)
    assert client_of(app).post("/imports", files={"files": ("a.json", bytes(1000))}).is_success
