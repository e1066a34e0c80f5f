"""What /v1/messages and /v1/responses cost the API server, beside the chat route."""

import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks.processes import PATCHER, measure
from benchmarks.routes.sessions import BY_PATH, TOOLS
from patcher.client.wire import Json
from patcher.rehearsal.stage import set_stage
from patcher.rehearsal.tiny_model import write_tiny_model

_WORDS = "It goes on so. " * 400
_CALL = f"<function=read_0>\n<parameter=path>\n{_WORDS}\n</parameter>\n</function>"
# For each: the turns of history, and the model's reply. A byte of the prompt is a token.
CASES = {
    "start": (0, "Yes."),
    "stream": (0, f"{_WORDS}\n</think>\n\n{_WORDS}\n\n<tool_call>\n{_CALL}\n</tool_call>"),
    "half": (216, "Yes."),
    "whole": (489, "Yes."),
}


def compare_routes() -> None:
    jobs = [
        {"case": case, "path": path, "reply": reply, "body": _streamed(request(turns))}
        for case, (turns, reply) in CASES.items()
        for path, request in BY_PATH.items()
    ]
    done = {(job["case"], job["path"]): job for job in _run(jobs)}
    if len({(job["case"], job["prompt_tokens"]) for job in done.values()}) != len(CASES):
        raise SystemExit("The routes made different prompts of one session")

    def each(case: str, path: str, tokens: str) -> float:
        """Seconds for each token more than the shortest request has."""
        job, start = done[case, path], done["start", path]
        return float((job["seconds"] - start["seconds"]) / (job[tokens] - start[tokens]))

    chat = next(iter(BY_PATH))
    half, whole = (done[case, chat]["prompt_tokens"] for case in ("half", "whole"))
    print(f"With {TOOLS} tools, and prompts of {half:,} and {whole:,} tokens:")
    for path in BY_PATH:
        token = each("stream", path, "output_tokens") / each("stream", chat, "output_tokens")
        history = done["whole", path]["seconds"] / done["whole", chat]["seconds"]
        growth = each("whole", path, "prompt_tokens") / each("half", path, "prompt_tokens")
        print(
            f"{path:21} {token:.2f} times the chat's for a streamed token, {history:.2f} times for"
            f" the longer prompt; a token of it costs {growth:.2f} times one of the shorter"
        )


def _streamed(body: Json) -> Json:
    return {"model": "llm", "stream": True, **body}


def _run(jobs: list[Json]) -> list[Json]:
    with tempfile.TemporaryDirectory(prefix="patcher-") as name:
        folder = Path(name)
        measure([*PATCHER, "sandbox", folder / "root"])
        measure([*PATCHER, "apply", "--root", folder / "root"])
        write_tiny_model(folder / "model")
        config = folder / "model/config.json"
        wider = {**json.loads(config.read_text()), "max_position_embeddings": 262_144}
        config.write_text(json.dumps(wider))
        (folder / "jobs.json").write_text(json.dumps(jobs))
        (folder / "stage").mkdir()
        stage = set_stage(folder / "stage", folder / "root", "cpu", [])
        program = Path(__file__).with_name("inside.py")
        with stage.lifeline():
            command = [stage.python(print), program, folder]
            quiet = {**stage.environment(), "VLLM_LOGGING_LEVEL": "ERROR"}
            subprocess.run(command, env=quiet, cwd=folder, check=True)
        return list(json.loads((folder / "jobs.json").read_text()))
