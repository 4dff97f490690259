import json
import logging
import subprocess
import sys

import pytest

from modules.config.command_line import parse_flags
from modules.contracts.errors import BadInput
from tests.support.files import ROOT
from tests.support.scripted import wait_until

SAVED_LINES = {
    "--auto-devices --chat --wbits 4 --groupsize 128 --model_type llama --pre_layer 30 --gpu-memory 7 "
    "--extensions gallery api --threads 4 --no-cache --xformers": 6,
    "--cai-chat --load-in-8bit --gpu-memory 2000MiB --no-stream": 2,
    "--loader llama.cpp --n-gpu-layers -1 --n_ctx 8192 --cache-type q4_0 --groupsize -1 --tensor-split 60,40": 2,
}


@pytest.mark.parametrize("line", SAVED_LINES)
def test_a_saved_line_starts_and_each_needless_flag_says_so(line, start_app):
    notices = parse_flags(line.split()).notices
    assert len(notices) == SAVED_LINES[line] and all(notice.split()[0] in line.split() for notice in notices)
    with start_app(*line.split()) as app:
        assert app.models.require().name == "tiny" and not app.extensions.problems


def test_flags_that_mean_something_keep_their_meaning():
    flags = parse_flags(["--pre_layer", "20", "10", "--extensions", "api", "--idle-timeout", "1.5"])
    assert (flags.gpu_layers, flags.serves_api_port, flags.script_extensions, flags.idle_timeout) == (30, True, [], 90)
    assert parse_flags(["--gpu-layers", "-1"]).gpu_layers is None


def test_the_file_wins_over_a_flag_that_contradicts_it(start_app, caplog):
    caplog.set_level(logging.INFO)
    with start_app("--wbits", "3", "--loader", "ExLlamav2_HF") as app:
        wait_until(lambda: "Loaded tiny" in caplog.text and app)
    (remark,) = [line for line in caplog.messages if "does not apply" in line]
    assert remark.startswith("--wbits 3") and "4-bit GPTQ" in remark


def test_the_command_line_wins_over_the_flags_file(tmp_path):
    text = '# Mine\n--load-in-8bit --listen-port 1 \\\n--model-dir "C:\\my models\\é" # here\n--chat --api-key a#b'
    (tmp_path / "CMD_FLAGS.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    flags = parse_flags(["--user-data-dir", str(tmp_path), "--quantize", "4"])
    assert (flags.precision, flags.listen_port, len(flags.notices), flags.api_key) == ("4-bit", 1, 1, "a#b")
    assert list(map(str, flags.model_dir)) == ["C:\\my models\\é"]

    (tmp_path / "CMD_FLAGS.txt").write_text('--model "open')
    with pytest.raises(BadInput, match="CMD_FLAGS"):
        parse_flags(["--user-data-dir", str(tmp_path)])


def test_another_programs_settings_file_is_honoured_saved_to_and_left_as_json(start_app, tmp_path):
    (file := tmp_path / "theirs.json").write_text('{"chat_prompt_size": 300, "name1": "Ada", "chat_style": "cai"}')
    with start_app("--settings", str(file), load=False) as app:
        assert (app.settings.current.max_prompt_tokens, app.settings.current.user_name) == (300, "Ada")
        app.settings.update(max_prompt_tokens=200)
    with start_app("--settings", str(file), load=False) as app:
        assert app.settings.current.max_prompt_tokens == 200
    assert json.loads(file.read_text())["chat_style"] == "cai" and not (tmp_path / "settings.yaml").exists()


def test_help_imports_none_of_the_heavy_libraries():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "server.py", "--help"], cwd=ROOT, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "--listen" in shown.stdout and "argparse" in imported
    assert not imported & {"gradio", "fastapi", "torch", "numpy", "huggingface_hub"}
