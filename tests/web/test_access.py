"""In this process, with the names that other computers would use. Nothing listens on the network."""

import re

import pytest
from starlette.testclient import WebSocketDenialResponse

from modules.config.command_line import parse_flags
from modules.web import login
from modules.web.access import Access
from tests.support.servers import client_of

API = ["/v1/models", "/v1/internal/model/info", "/api/v1/model"]
PAGE = ["/", "/config", "/theme.css", "/gradio_api/info", "/characters/Quill/picture?size=96"]
EXTENSION = "/extensions/gallery/cards"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(login, "WRONG_PASSWORD_SECONDS", 0)


def statuses(client, routes, **headers):
    return {client.get(route, headers=headers).status_code for route in routes}


@pytest.mark.parametrize("flags", ["--listen", "--share", "--listen-host 192.0.2.7", "--listen --api-key="])
def test_a_public_server_makes_up_what_it_is_not_given(flags):
    one, other = (Access.from_flags(parse_flags(flags.split())) for _ in range(2))
    assert one.is_public and one.api_key != other.api_key and one.passwords != other.passwords
    assert all(secret in " ".join(one.made_up) for secret in (one.api_key, *one.passwords.values()))


def test_every_route_wants_the_password_or_the_key(app):
    access = Access.from_flags(parse_flags(["--listen", "--gradio-auth", "ada:é:1,bo:2"]))
    client = client_of(app, access, base_url="http://den.example:7860")
    key = re.search(r"sk-\w+", access.made_up[0])[0]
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
