"""Longtalk on a loopback port: in this process, or as a program of its own."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from fastapi.testclient import TestClient

from modules.web.listening import listen
from modules.web.server import http_server, web_app
from tests.support.files import ROOT
from tests.support.scripted import wait_until


@contextmanager
def serving(services, port=0, access=None, **options):
    with listen("127.0.0.1", port) as listener:
        server = http_server(web_app(services, access, **options))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@dataclass
class Program:
    process: subprocess.Popen
    folder: Path

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()

    @property
    def url(self):
        return wait_until(lambda: re.search(r"http://127.0.0.1:\d+", self.log))[0]

    @property
    def prompts(self):
        """The length and the text of every prompt that reached the worker."""
        return [json.loads(line) for line in (self.folder / "prompts.jsonl").read_text().splitlines()]

    def wait_for_model(self):
        wait_until(lambda: httpx2.get(f"{self.url}/v1/internal/model/info", timeout=60).json()["loader"], seconds=180)


@contextmanager
def running(folder, *flags, command=(sys.executable, "-m", "tests.support.recording_server"), cwd=ROOT):
    with (folder / "log.txt").open("w") as log:
        arguments = [*command, "--user-data-dir", folder, "--listen-port", "0", *flags]
        process = subprocess.Popen(arguments, cwd=cwd, stdout=log, stderr=log)
    try:
        yield Program(process, folder)
    finally:
        process.terminate()
        process.wait(30)


def client_of(services, access=None, base_url="http://127.0.0.1", **options):
    return TestClient(web_app(services, access, **options), base_url=base_url)
