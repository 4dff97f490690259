"""In this process, with the names that other computers would use. Nothing listens but on loopback."""

import re

import httpx2
import pytest
from starlette.testclient import WebSocketDenialResponse
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from modules.config.command_line import parse_flags
from modules.web import login
from modules.web.access import Access
from tests.support.servers import client_of, serving

API = ["/v1/models", "/v1/internal/model/info", "/api/v1/model"]
PAGE = ["/", "/config", "/theme.css", "/gradio_api/info", "/characters/Quill/picture?size=96"]
EXTENSION = "/extensions/gallery/cards"
ADA = {"username": "ada", "password": "é:1"}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(login, "WRONG_PASSWORD_SECONDS", 0)


def statuses(client, routes, **headers):
    return {client.get(route, headers=headers).status_code for route in routes}


@pytest.mark.parametrize("flags", ["--listen", "--share", "--listen-host 192.0.2.7", "--listen --api-key="])
def test_a_public_server_makes_up_what_it_is_not_given(flags):
    one, other = (Access.from_flags(parse_flags(flags.split())) for _ in range(2))
    assert one.is_public and one.api_key != other.api_key and one.passwords != other.passwords
    assert all(secret in " ".join(one.notices) for secret in (one.api_key, *one.passwords.values()))


def test_every_route_wants_the_password_or_the_key(app):
    access = Access.from_flags(parse_flags(["--listen", "--gradio-auth", "ada:é:1,bo:2"]))
    client = client_of(app, access, base_url="http://den.example:7860")
    key = re.search(r"sk-\w+", access.notices[0])[0]
    assert statuses(client, [*API, *PAGE, EXTENSION, "/gradio_api/file=settings.yaml", "/nothing"]) == {401}
    assert (
        statuses(client, API, authorization="Bearer wrong")
        == statuses(client, PAGE, authorization=f"Bearer {key}")
        == {401}
    )
    assert statuses(client, [*API, EXTENSION], authorization=f"Bearer {key}") == {200}
    with pytest.raises(WebSocketDenialResponse), client.websocket_connect("ws://den.example:7860/live"):
        pass

    for name, password in (("ada", "2"), ("nobody", ""), ("", "")):
        assert "do not match" in client.post("/login", data={"username": name, "password": password}).text
    assert client.post("/login", data={"username": "ada", "password": "é:1"}).status_code == 200
    assert statuses(client, [*PAGE, EXTENSION], origin="http://den.example:7860") == {200}
    assert statuses(client, PAGE, origin="http://other.example") == {403}


def test_on_this_computer_a_key_guards_the_api_and_an_admin_key_its_loading(app):
    client = client_of(app, Access.from_flags(parse_flags(["--api-key", "k", "--admin-key", "a"])), with_page=False)
    assert statuses(client, API) == {401} and statuses(client, API, **{"x-api-key": "k"}) == {200}
    for key, status in (("k", 401), ("a", 200)):
        assert (
            client.post("/v1/internal/model/unload", headers={"authorization": f"Bearer {key}"}).status_code == status
        )


def test_a_password_alone_closes_the_api_too(app):
    access = Access.from_flags(parse_flags(["--gradio-auth", "ada:é:1"]))
    client = client_of(app, access, with_page=False)
    chat = {"character": "Quill", "messages": [{"role": "user", "content": "Hello"}]}
    for route, body in (("chat-prompt", chat), ("model/load", {"model_name": "tiny"}), ("model/unload", {})):
        assert client.post(f"/v1/internal/{route}", json=body).status_code == 401
    assert statuses(client, [*API, EXTENSION]) == statuses(client, API, authorization="Basic é".encode()) == {401}

    key = re.search(r"sk-\w+", access.notices[0])[0]
    assert statuses(client, API, authorization=f"Bearer {key}") == {200}
    assert {client.get(route, auth=("ada", "é:1")).status_code for route in [*API, EXTENSION]} == {200}
    assert client.get(API[0], auth=("ada", "wrong")).status_code == 401
    assert client.get("/session", auth=("ada", "é:1")).status_code == 401
    client.post("/login", data=ADA)
    assert statuses(client, API) == {200}


def test_a_login_is_not_the_admin_key(app):
    client = client_of(app, Access({"ada": "é:1"}, admin_key="a"), with_page=False)
    client.post("/login", data=ADA)
    answer = client.post("/v1/internal/model/unload", auth=("ada", "é:1"))
    assert answer.status_code == 401 and "admin key" in answer.text


@pytest.mark.parametrize(
    ("flags", "is_said"), [("--api-key k", True), ("--admin-key a", True), ("--api-key k --listen", False), ("", False)]
)
def test_the_start_says_when_a_key_leaves_the_page_open(flags, is_said):
    notices = " ".join(Access.from_flags(parse_flags(flags.split())).notices)
    assert ("the page, with every chat, is open" in notices) == is_said


def test_the_page_can_ask_whether_there_is_a_login(app):
    assert client_of(app, Access(api_key="k"), with_page=False).get("/session").json() == {"login": False}
    client = client_of(app, Access({"ada": "é:1"}), with_page=False)
    assert client.get("/session").status_code == 401
    client.post("/login", data=ADA)
    assert client.get("/session").json() == {"login": True}


def test_log_out_ends_one_browser_with_its_websockets(app):
    with serving(app, access=Access({"ada": "é:1"})) as url:
        cookies = [httpx2.post(f"{url}/login", data=ADA).cookies[login.COOKIE] for _ in range(2)]
        leaves, stays = ({"cookie": f"{login.COOKIE}={cookie}"} for cookie in cookies)
        live = url.replace("http", "ws") + "/live"
        with connect(live, additional_headers=leaves) as closed, connect(live, additional_headers=stays) as kept:
            answer = httpx2.post(f"{url}/logout", headers=leaves)
            assert (answer.status_code, answer.headers["location"]) == (303, "/")
            with pytest.raises(ConnectionClosed):
                closed.recv(10)
            assert kept.ping().wait(10)
        assert [httpx2.get(f"{url}/session", headers=one).status_code for one in (leaves, stays)] == [401, 200]
