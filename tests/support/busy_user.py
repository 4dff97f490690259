"""Writes chats, settings and a character without pause, and says what has been acknowledged, until it is killed."""

import threading
from dataclasses import replace
from itertools import count

from modules.app import open_services
from modules.config.flags import Flags
from tests.support.files import GPTQ_SAMPLES
from tests.support.scripted import ScriptedModel

REPLY = [" word"] * 20


def keep_busy(folder, first_number, pipe):
    model, lock = ScriptedModel(), threading.Lock()
    model.script = REPLY
    flags = Flags(model=str(GPTQ_SAMPLES / "4bit-128g"), user_data_dir=folder, max_prompt_tokens=1000)
    with open_services(flags, model.launch) as app:
        chat = app.chats.role_play.open("Quill")

        def acknowledge(kind, value):
            with lock:
                pipe.send((kind, value))

        def talk(number):
            app.chats.send(chat, str(number))
            acknowledge("message", number)
            while app.chats.is_writing(chat):  # what a tab could have shown
                acknowledge("reply", (number, app.chats.store.messages.shown(chat, last=1)[0].content))

        def move_a_slider(number):
            app.settings.update(seed=number)
            acknowledge("setting", number)

        def edit(number):
            app.characters.edit("Tansy", lambda character: replace(character, scenario=str(number)))
            acknowledge("character", number)

        def repeat(step):
            for number in count(first_number):
                step(number)

        for step in (move_a_slider, edit):
            threading.Thread(target=repeat, args=(step,), daemon=True).start()
        repeat(talk)
