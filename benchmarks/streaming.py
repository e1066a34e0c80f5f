"""What a stream costs: on each of the server's routes, and in the sweep's load generator.

Usage: python -m benchmarks.streaming
"""

import asyncio
import json
import multiprocessing
import socket
import statistics
import time

from benchmarks.routes.compare import compare_routes
from patcher.client.endpoint import parse_endpoint
from patcher.client.http import connect
from patcher.sweep.load import LoadGenerator
from patcher.sweep.plan import Workload
from patcher.sweep.prompts import Prompt
from patcher.sweep.records import Answer

TOKENS, PERIOD_S, ROUNDS = 256, 0.01, 3


def event(finish: str | None) -> bytes:
    """As large as vLLM's, with the two log-probabilities that a sweep asks for."""
    rival = {"token": "token_id:12345", "logprob": -0.123456789, "bytes": list(b"token_id:12345")}
    choice = {
        "index": 0,
        "delta": {"content": " word"},
        "logprobs": {"content": [rival | {"top_logprobs": [rival, rival]}]},
        "finish_reason": finish,
    }
    head = {"id": "chat-" + "0" * 32, "object": "chat.completion.chunk", "created": 0, "model": "m"}
    data = f"data: {json.dumps(head | {'choices': [choice]})}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


def serve(listener: socket.socket) -> None:
    """Token n leaves n periods after the request came, however late the one before it was."""
    events = [event(None)] * (TOKENS - 1) + [event("length") + b"0\r\n\r\n"]

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        start = time.perf_counter()
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for number, data in enumerate(events, 1):
            await asyncio.sleep(start + number * PERIOD_S - time.perf_counter())
            writer.write(data)
        await reader.read()
        writer.close()

    async def run() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(run())


async def measure(port: int, concurrency: int) -> None:
    prompt = Prompt("", "", [{"role": "user", "content": "Hello"}])
    answers: list[Answer] = []
    async with connect(parse_endpoint(f"127.0.0.1:{port}", None), 60) as client:
        load = LoadGenerator(client, "m", Workload(concurrency=concurrency))
        await load.ask(prompt)
        seconds = await load.run([prompt] * ROUNDS * concurrency, answers.append)
    if any(answer.completion_tokens != TOKENS for answer in answers):
        raise SystemExit("A stream was cut short")
    each = statistics.fmean(answer.per_token or 0 for answer in answers) / PERIOD_S - 1
    first = statistics.median(answer.first_token or 0 for answer in answers) - PERIOD_S
    print(
        f"{concurrency:2} at a time: {seconds / (ROUNDS * TOKENS * PERIOD_S) - 1:+.2%} in all"
        f", {each:+.2%} for each token, {first * 1000:+.1f} ms to the first"
    )


def main() -> None:
    compare_routes()
    print("What the sweep's client adds to a stream whose timing is known:")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As vLLM's server has it.
        server = multiprocessing.Process(target=serve, args=(listener,), daemon=True)
        server.start()
        for concurrency in (1, 16):
            asyncio.run(measure(listener.getsockname()[1], concurrency))
        server.terminate()


if __name__ == "__main__":
    main()
