import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.servers import serving

ROUTES = ["/", "/config", "/gradio_api/info", "/theme.css", "/v1/models", "/v1/internal/model/info"]
FOREIGN = [
    {"Host": "other.example"},
    {"Host": "localhost.other.example"},
    {"Host": "other.example", "X-Forwarded-Host": "localhost"},
    {"Origin": "http://other.example"},
    {"Origin": "http://localhost:1"},
    {"Origin": "null"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
]


def test_other_websites_are_refused_on_every_route(app, model):
    with serving(app) as url, httpx2.Client(base_url=url) as client:
        for route in ROUTES:
            assert client.get(route, headers={"Origin": url}).status_code == 200
            assert {client.get(route, headers=headers).status_code for headers in FOREIGN} == {403}
        as_plain_text = {"Origin": "http://other.example", "Content-Type": "text/plain"}
        assert client.post("/v1/completions", content='{"prompt": "a"}', headers=as_plain_text).status_code == 403
        with pytest.raises(InvalidStatus, match="403"):
            connect(url.replace("http", "ws") + "/live", origin="http://other.example")
    assert not model.requests


def test_the_server_neither_fetches_addresses_nor_serves_the_users_files(app, tmp_path):
    app.settings.update(seed=1)
    with serving(app) as url, httpx2.Client(base_url=url) as client:
        for route in ("file=", "proxy=", "file/"):
            assert "does not fetch" in client.get(f"/gradio_api/{route}{url}/config").text
        for file in ("settings.yaml", "chats.sqlite3", "chats.sqlite3-wal"):
            assert client.get(f"/gradio_api/file={tmp_path / file}").status_code == 403
