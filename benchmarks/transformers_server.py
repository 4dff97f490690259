"""transformers' own `generate`, behind as much of /v1/completions as the speed table uses."""

import argparse
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--nf4", action="store_true", help="load it with bitsandbytes")
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4") if options.nf4 else None
    model = AutoModelForCausalLM.from_pretrained(options.model, quantization_config=quantization)

    class Completion(BaseHTTPRequestHandler):
        """Also `generate`'s streamer, which is given the prompt first."""

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self._tokens, count = -1, body["max_tokens"]
            model.generate(torch.tensor([body["prompt"]]), min_new_tokens=count, max_new_tokens=count, streamer=self)

        def put(self, ids: torch.Tensor) -> None:
            self._tokens += 1
            if self._tokens:
                self._send(choices=[{"text": str(ids.tolist())}])

        def end(self) -> None:
            self._send(usage={"completion_tokens": self._tokens})

        def _send(self, **event: Any) -> None:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    HTTPServer(("127.0.0.1", options.port), Completion).serve_forever()


if __name__ == "__main__":
    main()
