"""Time requests to a patched tree's own app, in its process, with an engine that costs nothing.

Runs in the rehearsal's Python. Its argument is a folder with `model/` and `jobs.json`.
"""

import asyncio
import gc
import json
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.openai import api_server
from vllm.entrypoints.openai.cli_args import create_parser_for_docs
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.transformers_utils.tokenizer import get_tokenizer

ROUNDS, TOKEN_CHARACTERS = 9, 4
FLAGS = (
    *("--served-model-name", "llm", "--disable-log-requests", "--reasoning-parser", "qwen3"),
    *("--enable-auto-tool-choice", "--tool-call-parser", "qwen3_coder"),
)


class Engine:
    """Streams `reply`, a token at a time."""

    errored = False

    def __init__(self, model: str) -> None:
        self._tokenizer = get_tokenizer(model)
        self.reply, self.prompt_tokens = "", 0

    async def get_tokenizer(self, _: object) -> Any:
        return self._tokenizer

    async def is_tracing_enabled(self) -> bool:
        return False

    async def generate(self, prompt: Any, *_: object, **__: object) -> AsyncIterator[Any]:
        tokens = prompt["prompt_token_ids"]
        self.prompt_tokens = len(tokens)
        for start in range(0, len(self.reply), TOKEN_CHARACTERS):
            end = start + TOKEN_CHARACTERS
            finish = "stop" if end >= len(self.reply) else None
            output = CompletionOutput(0, self.reply[start:end], [0], None, None, finish)
            yield RequestOutput("", None, None if start else tokens, None, [output], bool(finish))


async def seconds_for(app: Any, path: str, body: bytes) -> float:
    """The CPU time of one streamed request, in all threads."""
    unread, has_ended = [body], asyncio.Event()
    sent: list[Any] = []

    async def receive() -> Any:
        if unread:
            return {"type": "http.request", "body": unread.pop()}
        await has_ended.wait()
        return {"type": "http.disconnect"}

    async def send(message: Any) -> None:
        sent.append(message)

    headers = [(b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": path, "headers": headers}
    gc.collect()
    start = time.process_time()
    await app({**scope, "query_string": b""}, receive, send)
    seconds = time.process_time() - start
    has_ended.set()
    text = b"".join(message.get("body", b"") for message in sent)
    if sent[0]["status"] != 200 or b'"message":"' in text:
        raise SystemExit(f"{path} failed: {text[-500:]!r}")
    return seconds


async def main(folder: Path) -> None:
    model = str(folder / "model")
    args = create_parser_for_docs().parse_args(["--model", model, *FLAGS])
    engine, app = Engine(model), api_server.build_app(args)
    config = AsyncEngineArgs.from_cli_args(args).create_model_config()
    api_server.init_app_state(engine, config, app.state, args)
    jobs = json.loads((folder / "jobs.json").read_text())
    for _ in range(ROUNDS):  # In turns, so that a busy spell falls on all alike.
        for job in jobs:
            engine.reply = job["reply"]
            seconds = await seconds_for(app, job["path"], json.dumps(job["body"]).encode())
            job["seconds"] = min(seconds, job.get("seconds", seconds))
            job["prompt_tokens"] = engine.prompt_tokens
            job["output_tokens"] = len(engine.reply) / TOKEN_CHARACTERS
    (folder / "jobs.json").write_text(json.dumps(jobs))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
