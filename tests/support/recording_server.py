"""The real server, which also writes down each prompt that it hands to the real worker."""

import json

from modules.app import run
from modules.config.command_line import parse_flags
from modules.runtime.process import WorkerProcess


class RecordingWorker(WorkerProcess):
    def generate(self, request, cancel):
        with (parse_flags().paths.root / "prompts.jsonl").open("a") as record:
            print(json.dumps([len(request.ids), self.decode(request.ids)]), file=record)
        return super().generate(request, cancel)


run(parse_flags(), RecordingWorker)
