"""A program that takes vLLM's flags and has the faults that a real server won't show on demand.

It uses the standard library alone, so that it starts at once, and in any container.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXT = "the sea was calm and a small boat drifted past our old harbour wall before dawn"
WORDS = TEXT.split()
STUBBORN = "import signal, time; signal.signal(15, signal.SIG_IGN); print(); time.sleep(300)"


def parse(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--model", default="/nowhere")
    parser.add_argument("--served-model-name", nargs="+", default=["llm"])
    parser.add_argument("--speculative-config", type=json.loads, default={})
    parser.add_argument("--quirk", action="append", default=[])
    return parser.parse_known_args(arguments)[0]


def note(**event):
    if path := os.environ.get("FAKE_JOURNAL"):
        with open(path, "a") as journal:
            journal.write(json.dumps({"pid": os.getpid(), "time": time.time(), **event}) + "\n")


class Server(ThreadingHTTPServer):
    def __init__(self, options):
        super().__init__(("127.0.0.1", options.port), Handler)
        self.options, self.quirks = options, options.quirk
        self.depth = options.speculative_config.get("num_speculative_tokens", 0)
        self.counts, self.requests = Counter(generation_tokens_total=100), 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def metrics(self):
        names = ["generation_tokens_total"]
        if "old" in self.quirks:  # Its gauges come late.
            self.counts["spec_decode_draft_acceptance_rate"] = 0.5
            late = ["spec_decode_draft_acceptance_rate", "spec_decode_num_draft_tokens_total"]
            names += ["num_requests_swapped", *(late if self.requests > 5 else ())]
        elif self.depth:
            names += [
                f"spec_decode_num_{n}_total" for n in ("drafts", "draft_tokens", "accepted_tokens")
            ]
            names += map(by_position, range(self.depth))
        return "".join(f"vllm:{name} {self.counts[name]}\n" for name in names)

    def count(self, tokens):
        """Of four rounds, three are accepted whole."""
        self.requests += 1
        if "reset" in self.quirks and self.requests > 1:
            self.counts = Counter(generation_tokens_total=1)
            return
        self.counts["generation_tokens_total"] += tokens + 5 * ("foreign" in self.quirks)
        if self.depth and "idle" not in self.quirks:
            accepted = 0 if "rejecting" in self.quirks else 3
            self.counts["spec_decode_num_drafts_total"] += 4
            self.counts["spec_decode_num_draft_tokens_total"] += 4 * self.depth
            self.counts["spec_decode_num_accepted_tokens_total"] += accepted * self.depth
            self.counts.update(dict.fromkeys(map(by_position, range(self.depth)), accepted))

    def tokens(self, body):
        """Each with its runner-up, which at the third token is nearly as likely."""
        first = zlib.crc32(json.dumps(body["messages"][-1]).encode())
        strays = {
            "tie": 2,
            "wrong": 3,
            "wrong-sampling": 3 if body.get("temperature") else None,
            "wrong-penalty": 3 if body.get("presence_penalty") else None,
            "wrong-tools": 3 if body.get("tools") else None,
        }
        for index in range(min(body.get("max_tokens", 8), 8)):
            best, second = ((first + index + step) % len(WORDS) for step in (0, 7))
            top = {best: -0.7, second: -0.71 if index == 2 else -3.0}
            is_stray = index in map(strays.get, self.quirks)
            if "deaf-to-top-k" in self.quirks and body.get("top_k"):
                is_stray, second = True, (best + 1) % len(WORDS)
            yield second if is_stray else best, top


def by_position(position):
    return f'spec_decode_num_accepted_tokens_per_pos_total{{position="{position}"}}'


def item(token, top):
    ranked = [{"token": f"token_id:{t}", "logprob": value} for t, value in top.items()]
    return {"token": f"token_id:{token}", "logprob": top.get(token, -20), "top_logprobs": ranked}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def send(self, body, status=200, kind="application/json"):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        options = self.server.options
        models = [{"id": name, "root": options.model} for name in options.served_model_name]
        self.send(self.server.metrics() if self.path == "/metrics" else {"data": models})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.send({"tokens": [7, 8, 9]})
        note(asked=body, through=self.headers.get("Via"))
        asked, quirks = json.dumps(body["messages"]), self.server.quirks
        if "too long" in asked or ("image_url" in asked and "blind" in quirks):
            return self.send({"error": {"message": "refused"}}, 400)
        if "hanging" in quirks and self.server.requests == 2 and os.environ.get("FAKE_HANG"):
            note(hanging=True)
            time.sleep(300)
        if "dying" in quirks and self.server.requests == 2:
            print("RuntimeError: the engine is dead")
            os._exit(1)
        return self.answer(body, list(self.server.tokens(body)))

    def answer(self, body, tokens):
        self.server.count(len(tokens))
        words = ["\x01" if "noise" in self.server.quirks else f" {WORDS[t]}" for t, _ in tokens]
        items = [item(*token) for token in tokens]
        usage = {
            "prompt_tokens": 3,
            "completion_tokens": len(words),
            "total_tokens": 3 + len(words),
        }
        head = {"id": "chat", "created": 0, "model": "llm"}

        def choice(part, start, end):
            return {
                "index": 0,
                part: {"role": "assistant", "content": "".join(words[start:end])},
                "logprobs": {"content": items[start:end]} if body.get("logprobs") else None,
                "finish_reason": "length" if end >= len(words) else None,
            }

        if not body.get("stream"):
            choices = [choice("message", 0, len(words))]
            return self.send(
                head | {"object": "chat.completion", "choices": choices, "usage": usage}
            )
        step = self.server.depth + 1
        chunks = [{"choices": [choice("delta", n, n + step)]} for n in range(0, len(words), step)]
        chunks.append({"choices": [], "usage": usage})
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | c) for c in chunks]
        stream = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
        return self.send(stream, kind="text/event-stream")


def main():
    options = parse(sys.argv[1:])
    note(
        started=sys.argv[1:],
        devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        mode=os.environ.get("MODE"),
    )
    if "crash" in options.quirk:
        print("ValueError: Following weights were not initialized", *["cleaning up"] * 9, sep="\n")
        sys.exit(3)
    if "worker" in options.quirk:  # In a session of its own, and with nothing to know it by.
        worker = subprocess.Popen(
            [sys.executable, "-uc", STUBBORN],
            env={},
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        worker.stdout.readline()
        note(worker=worker.pid)
    if "mute" in options.quirk:
        signal.pause()
    print("INFO Initializing an LLM engine with config: enforce_eager=True")
    Server(options).serve_forever()


if __name__ == "__main__":
    main()
