"""Against a small stand-in for the hub on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from modules.catalog.describe import describe, in_bytes
from modules.catalog.download import download, needed_files
from modules.catalog.library import Library
from modules.catalog.source import HubSource
from modules.config.paths import Paths
from modules.contracts.errors import BadModel, Cancelled
from modules.contracts.models import Progress
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import settle

FILES = {file.name: file.read_bytes() for file in (GPTQ_SAMPLES / "4bit-128g").iterdir()}
REFUSALS = {"gated": (403, "GatedRepo"), "nonesuch": (404, "RepoNotFound"), "no-branch": (404, "RevisionNotFound")}


def listed(name):
    data = FILES[name]
    entry = {"rfilename": name, "size": len(data), "blobId": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()}
    if name.endswith(".json"):
        return entry
    lfs = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "pointerSize": 130}
    return entry | {"blobId": entry["blobId"][::-1], "lfs": lfs}  # the blob is only a pointer


def revision():
    return hashlib.sha1(b"".join(FILES.values())).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        self.server.asked.append((name, self.headers["Range"]))
        refusal = next((answer for word, answer in REFUSALS.items() if word in self.path), None)
        if self.path.startswith("/api/") and "gated" in self.path:
            refusal = None  # a gated model's list of files is public
        if "hotel" in self.path:
            self.answer(200, b"<html>Log in to use our Wi-Fi")
        elif refusal:
            self.answer(refusal[0], b"{}", {"X-Error-Code": refusal[1]})
        elif self.server.statuses.get(name):
            self.answer(self.server.statuses[name].pop(), b"")
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} if "mirror" in self.path else listed(name) for name in FILES]
            self.answer(200, json.dumps({"id": "a/b", "sha": revision(), "siblings": siblings}).encode())
        else:
            assert revision() in self.path
            data, start = self.server.damaged.get(name, FILES[name]), int((self.headers["Range"] or "bytes=0-")[6:-1])
            status = 416 if start >= len(data) else 206 if start else 200
            self.answer(status, data[start:], {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"})

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def point_at(port, monkeypatch):
    address = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.statuses, server.damaged = [], {}, {}
        monkeypatch.setattr("modules.catalog.download.RETRY_SECONDS", (0, 0))
        point_at(server.server_port, monkeypatch)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100_000)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def paths(tmp_path):
    Paths(tmp_path).create()
    return Paths(tmp_path)


def part_of(name):
    return f".{name}.{listed(name)['blobId'][:12]}.part"


def fetch(paths, name="owner/name", report=print):
    """The files that the folder has afterwards."""
    download(HubSource(name), paths, report, threading.Event())
    return {file.name: file.read_bytes() for file in (paths.models / name).iterdir()}


def interrupt(hub, paths, name, at):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        download(HubSource(name), paths, lambda _: at in dict(hub.asked) and cancel.set(), cancel)
    hub.asked.clear()


def wanted():
    return {name: FILES[name] for name in needed_files(HubSource("a/b"), FILES)}


@pytest.fixture
def shards(monkeypatch):
    def publish(*contents):
        for name in [name for name in FILES if name.startswith("model")]:
            monkeypatch.delitem(FILES, name)
        for number, content in enumerate(contents, 1):
            monkeypatch.setitem(FILES, f"model-{number}-of-{len(contents)}.safetensors", content * 300_000)

    return publish


@pytest.mark.parametrize("name", ["owner/name", "owner/mirror"])
@pytest.mark.parametrize("later", [(b"c", b"d"), (b"c", b"d", b"e")])
def test_a_download_is_of_one_revision_though_the_repository_changes(name, later, hub, paths, shards):
    shards(b"a", b"b")
    interrupt(hub, paths, name, at="model-2-of-2.safetensors")
    shards(*later)
    assert fetch(paths, name) == wanted()


@pytest.mark.parametrize("name", ["owner/name", "owner/mirror"])
def test_a_shard_that_is_whole_is_not_fetched_again(name, hub, paths, shards):
    shards(b"a", b"b")
    interrupt(hub, paths, name, at="model-2-of-2.safetensors")
    assert fetch(paths, name) == wanted()
    assert ("model-1-of-2.safetensors", None) not in hub.asked


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_part_of_zeros_is_fetched_again(share, hub, paths):
    (folder := paths.models / "owner/name").mkdir(parents=True)
    (folder / part_of("model.safetensors")).write_bytes(bytes(int(share * len(FILES["model.safetensors"]))))
    assert fetch(paths) == wanted()


def test_files_that_differ_from_the_hubs_are_replaced_and_an_edit_is_kept(hub, paths):
    fetch(paths)
    (paths.models / "owner/name/model.safetensors").write_bytes(bytes(len(FILES["model.safetensors"])))
    (paths.models / "owner/name/config.json").write_bytes(b"{}")
    hub.asked.clear()
    assert fetch(paths) == wanted() | {"config.json.old": b"{}"}
    assert {name for name, _ in hub.asked[1:]} == {"model.safetensors", "config.json"}


def test_weights_that_the_repository_no_longer_has_are_set_aside(hub, paths, shards):
    earlier = fetch(paths)["model.safetensors"]
    shards(b"a", b"b")
    assert fetch(paths) == wanted() | {"model.safetensors.old": earlier}


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_file_that_keeps_arriving_damaged_is_named(name, hub, paths):
    hub.damaged[name] = FILES[name][::-1]
    with pytest.raises(BadModel, match=f"{name} of owner/name arrived damaged"):
        fetch(paths)
    assert Library(paths).find("owner/name") is None


def test_a_busy_hub_is_asked_again_and_is_not_blamed_on_the_name(hub, paths):
    hub.statuses = {"main": [502], "model.safetensors": [503, 500]}
    assert fetch(paths) == wanted()
    hub.statuses = {"config.json": [503] * 3}
    with pytest.raises(BadModel, match=r"too busy .*503.*goes on where it stopped"):
        fetch(paths, "owner/other")


def test_without_listed_sizes_no_total_is_shown(hub, paths):
    seen = []
    fetch(paths, "owner/mirror", seen.append)
    assert seen[-1] == Progress(f"Downloading {in_bytes(sum(map(len, wanted().values())))}")


def test_a_cancelled_download_is_not_a_model_and_resumes_where_it_stopped(hub, paths):
    source, cancel, library = HubSource.parse("owner/name:4bit"), threading.Event(), Library(paths)
    with pytest.raises(Cancelled):
        download(source, paths, lambda progress: (progress.fraction or 0) > 0.3 and cancel.set(), cancel)
    assert library.find("owner/name:4bit") is None and "owner/name@4bit" not in library.models()

    seen = []
    assert download(source, paths, seen.append, threading.Event()).name == "owner/name@4bit"
    folder = library.find("owner/name:4bit")
    assert ("model.safetensors", "bytes=300000-") in hub.asked
    assert seen[1].fraction > 0.3 and seen[-1].fraction == 1
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {
        name: data for name, data in FILES.items() if name != "reference.safetensors"
    }
    assert describe(folder).loader == "gptq"


@pytest.mark.parametrize(
    ("name", "words"), [("a/gated", "gated; accept"), ("a/nonesuch", "No model named"), ("a/b:no-branch", "no branch")]
)
def test_the_hubs_refusals_name_the_remedy(name, words, hub, paths):
    with pytest.raises(BadModel, match=words):
        download(HubSource.parse(name), paths, print, threading.Event())


def test_a_network_that_is_silent_or_shows_a_login_page(hub, paths, monkeypatch):
    with pytest.raises(BadModel, match="cannot be reached"):
        download(HubSource("owner/hotel"), paths, print, threading.Event())
    monkeypatch.setattr("modules.catalog.download.LISTING_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(BadModel, match="cannot be reached"):
        point_at(silent.getsockname()[1], monkeypatch)
        download(HubSource("owner/name"), paths, print, threading.Event())


def test_a_part_that_is_too_long_is_begun_again_and_a_file_that_is_too_large_is_named(hub, paths, monkeypatch):
    (folder := paths.models / "owner" / "name").mkdir(parents=True)
    (folder / part_of("config.json")).write_bytes(bytes(100_000))
    download(HubSource("owner/name"), paths, print, threading.Event())
    assert (folder / "config.json").read_bytes() == FILES["config.json"]
    monkeypatch.setattr(constants, "MAX_HTTP_DOWNLOAD_SIZE", 100_000)
    with pytest.raises(BadModel, match=r"hf download owner/other model\.safetensors"):
        download(HubSource("owner/other"), paths, print, threading.Event())


def test_without_a_network(paths, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        point_at(not_listening.getsockname()[1], monkeypatch)
        with pytest.raises(BadModel, match="internet connection"):
            download(HubSource("a/b"), paths, print, threading.Event())


def test_a_model_that_is_here_needs_no_network(hub, start_app):
    for _ in range(2):
        hub.asked.clear()
        with start_app("--model", "owner/name", load=False) as app:
            assert app.models.require().name == "owner/name"
    assert not hub.asked


def test_loading_a_damaged_download_by_name_fetches_what_is_wrong(hub, start_app, tmp_path):
    with start_app("--model", "owner/name", load=False) as app:
        app.models.require()
        (tmp_path / "models/owner/name/model.safetensors").write_text("version https://git-lfs")
        (tmp_path / "models/owner/name/tokenizer.json").unlink()
        hub.asked.clear()
        app.models.load("owner/name")
        assert settle(app).problem is None
    assert {name for name, _ in hub.asked[1:]} == {"model.safetensors", "tokenizer.json"}


def test_a_gguf_repository_has_one_name_and_keeps_its_flags(hub, start_app, model, smol_gguf, monkeypatch):
    monkeypatch.setitem(FILES, "m.Q4_0.gguf", smol_gguf.read_bytes())
    monkeypatch.delitem(FILES, "config.json")
    for _ in range(2):
        with start_app("--model", "owner/name", "--alpha_value", "2", load=False) as app:
            assert app.models.require().name == "owner/name/m.Q4_0.gguf"
            assert model.specs[-1].rope.alpha == 2


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("a/b-1.5", HubSource("a/b-1.5")),
        ("a/b:gptq-4bit", HubSource("a/b", "gptq-4bit")),
        ("a/b/q/m.gguf", HubSource("a/b", file="q/m.gguf")),
        ("https://huggingface.co/a/b/", HubSource("a/b")),
        ("huggingface.co/a/b/tree/dev", HubSource("a/b", "dev")),
        ("https://hf.co/a/b/resolve/main/m%201.gguf?download=true", HubSource("a/b", file="m 1.gguf")),
        ("https://huggingface.co/a/b/blob/main/m-4bit.pt", HubSource("a/b", file="m-4bit.pt")),
        ("gpt2", None),
        ("../a", None),
        ("/a/b", None),
        ("https://example.org/a/b", None),
    ],
)
def test_ways_to_name_a_hub_model(text, source):
    assert HubSource.parse(text) == source


@pytest.mark.parametrize(
    ("offered", "wanted"),
    [
        (
            "config.json model.safetensors pytorch_model.bin onnx/model.onnx onnx/config.json tokenizer.model",
            "model.safetensors tokenizer.model config.json",
        ),
        (
            "config.json consolidated.safetensors model-1-of-2.safetensors model-2-of-2.safetensors",
            "model-1-of-2.safetensors model-2-of-2.safetensors config.json",
        ),
        ("config.json m.Q2_K.gguf m.Q4_K_M.gguf m.Q8_0.gguf mmproj-q4_k_m.gguf", "m.Q4_K_M.gguf"),
        ("config.json ggml-model.bin m.gguf", "m.gguf"),
        ("config.json model-1-of-3.safetensors pytorch_model.bin", "pytorch_model.bin config.json"),
        ("f16.gguf q4_0/m-1-of-2.gguf q4_0/m-2-of-2.gguf", "q4_0/m-2-of-2.gguf q4_0/m-1-of-2.gguf"),
        ("adapter_config.json adapter_model.bin training_args.bin", "adapter_model.bin adapter_config.json"),
    ],
)
def test_only_the_files_that_are_needed(offered, wanted):
    assert needed_files(HubSource("a/b"), offered.split()) == wanted.split()


def test_download_mends_a_model_whose_headers_read_but_whose_weights_do_not(hub, start_app, tmp_path):
    with start_app(load=False) as app:
        app.models.load("owner/name")
        settle(app)
        weights, whole = tmp_path / "models/owner/name/model.safetensors", FILES["model.safetensors"]
        weights.write_bytes(whole[:-1000] + bytes(1000))
        app.models.load("owner/name", download="recheck")
        assert settle(app).model.name == "owner/name" and weights.read_bytes() == whole
