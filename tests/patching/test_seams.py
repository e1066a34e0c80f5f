"""Each kind of seam, once fitting and once not, on a tree of two files."""

import textwrap

import pytest

from tests.support import patcher_json, refused, replace_in, write

ENGINE = """\
import abc
from dataclasses import dataclass
from typing import List, Optional


@dataclass
class Request:
    prompt: str
    tokens: Optional[List[int]] = None


class Client(abc.ABC):
    def generate(self, request: Request): ...


class Handler:
    def __init__(self, client: Client, limit: int = 8):
        self.client = client
        self.limit = limit
        self.waiting: List[Request] = []

    def tokenize(self, request: Request, special: bool):
        return {"tokens": [1]}

    async def answer(self, request: Request):
        return self.tokenize(request, True)
"""
SERVER = """\
from vllm import engine
from vllm.engine import Handler, Request


def start(client: engine.Client):
    handler = Handler(client, limit=4)
    return handler


async def serve(handler: Handler, text: str):
    request = Request(text)
    handler.client.generate(request)
    return await handler.answer(request)
"""
IMPORT = 'AddImport("from vllm._overlays.ours import hook")'
CALLED = (
    f'{{"server.py": [{IMPORT}, '
    'Insert("hook(handler, request)", after="request = ...", within="serve")]}'
)
SUBCLASSED = f'{{"server.py": [{IMPORT}, Replace("Handler", "hook()", within="start")]}}'
DECORATED = f'{{"engine.py": [{IMPORT}, AddDecorator("hook", to="Handler.tokenize")]}}'
SUBCLASS = """
import functools
from vllm.engine import Handler

def hook():
    return functools.partial(Ours, colour="red")

class Ours(Handler):
    def __init__(self, *args, colour, **options):
        super().__init__(*args, **options)

    def tokenize(self, request, special):
        return super().tokenize(request, special)["tokens"][: self.limit]
"""
MIXIN = """
from vllm.engine import Handler

class Mixin:
    def tokenize(self, request, special):
        return {}

def hook():
    class Ours(Mixin, Handler):
        pass
    return Ours
"""
WRAPPER = """
def hook(tokenize):
    def wrapper(handler, request, special):
        return tokenize(handler, request, special) if request.prompt else None
    return wrapper
"""
BY_NAME = """
import inspect

def hook(tokenize):
    def wrapper(*args, **options):
        return inspect.signature(tokenize).bind(*args, **options).arguments["special"]
    return wrapper
"""
REPLACED = """
def hook(handler, request):
    generate = handler.client.generate
    def checked(request):
        return generate(request)
    handler.client.generate = checked
"""
NEW_KEYWORD = {
    "special: bool)": "special: bool, raw=None)",
    "request, True)": "request, True, raw=1)",
}


def line(text):
    return f"def hook(handler, request):\n    {text}\n"


CASES = {
    "attribute": (
        CALLED,
        line("return handler.limit"),
        {"self.limit": "self.most"},
        "ours/__init__.py:2 reads `limit`, which Handler at vllm/engine.py:16",
    ),
    "attribute of an element": (
        CALLED,
        line("return [r.tokens for r in handler.waiting]"),
        {"    tokens: Optional": "    ids: Optional"},
        "`tokens`, which Request at vllm/engine.py:7",
    ),
    "update": (CALLED, line("handler.limit += 1"), {"self.limit": "self.most"}, "reads `limit`"),
    "await": (
        CALLED,
        "async " + line("await handler.answer(request)"),
        {"async def answer": "def answer", "return self.tokenize(request, True)": "return None"},
        "awaits Handler.answer",
    ),
    "unpacking": (
        CALLED,
        line("a, b = handler.tokenize(request, True)"),
        {'{"tokens": [1]}': "1, 2, 3"},
        "takes 2 results from Handler.tokenize",
    ),
    "beside a raise": (
        CALLED,
        line("handler.tokenize(request, True)\n    raise TypeError"),
        {"special: bool": "special, more"},
        "needs `more`",
    ),
    "our call": (
        CALLED,
        line("handler.tokenize(request, special=False)"),
        {"special: bool": "marks: bool"},
        "ours/__init__.py:2 calls Handler.tokenize, which at vllm/engine.py:22 has no parameter",
    ),
    "our construction": (
        CALLED,
        line("return type(request)('')"),
        {"prompt: str": "prompt: str\n    user: str"},
        "calls Request, which at vllm/engine.py:7 needs `user`",
    ),
    "our result": (
        CALLED,
        line("return handler.tokenize(request, True)['tokens']"),
        {"def tokenize": "async def tokenize"},
        "doesn't await Handler.tokenize",
    ),
    "a hook's variable": (
        CALLED,
        line("pass"),
        {"serve(handler": "serve(it", "  handler.c": "  it.c", "await handler": "await it"},
        "uses `handler`, which serve at vllm/server.py:10",
    ),
    "override": (
        SUBCLASSED,
        SUBCLASS,
        NEW_KEYWORD,
        "vllm/engine.py:26 calls Ours.tokenize, which at vllm/_overlays/ours/__init__.py:12 has no",
    ),
    "override, reordered": (
        SUBCLASSED,
        SUBCLASS,
        {"request: Request, special: bool": "special: bool, request: Request"},
        "would take `special` for `request`",
    ),
    "override in a mixin": (SUBCLASSED, MIXIN, NEW_KEYWORD, "calls Mixin.tokenize"),
    "base method": (
        SUBCLASSED,
        SUBCLASS,
        {"tokenize": "encode"},
        "reads `tokenize`, which Handler",
    ),
    "passed on": (
        SUBCLASSED,
        SUBCLASS,
        {"limit: int = 8": "*, port, limit=8"},
        "ours/__init__.py:10 calls Handler.__init__, which at vllm/engine.py:17 needs `port`",
    ),
    "wrapper": (DECORATED, WRAPPER, NEW_KEYWORD, "calls wrapper, which at"),
    "within a wrapper": (DECORATED, WRAPPER, {"prompt: str": "text: str"}, "reads `prompt`"),
    "by name": (
        DECORATED,
        BY_NAME,
        {"special: bool": "marks: bool"},
        "looks for the parameter `special`, which Handler.tokenize at vllm/engine.py:22",
    ),
    "replaced on an object": (
        CALLED,
        REPLACED,
        {
            "request: Request): ...": "request: Request, priority=0): ...",
            "generate(request)": "generate(request, 1)",
        },
        "vllm/server.py:12 calls checked, which at vllm/_overlays/ours/__init__.py:4 takes",
    ),
}


@pytest.fixture
def tree(toy):
    write(toy.vllm / "engine.py", ENGINE)
    write(toy.vllm / "server.py", SERVER)
    return toy


def change(tree, changes):
    for file in (tree.vllm / "engine.py", tree.vllm / "server.py"):
        text = file.read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        write(file, text)


@pytest.mark.parametrize(("edits", "payload", "changes", "words"), CASES.values(), ids=CASES)
def test_a_misfit_is_refused_with_both_places(tree, edits, payload, changes, words):
    ours = tree.overlay("ours", edits, payload)
    [seams] = (
        c
        for c in patcher_json("apply", ours, "--root", tree.root)["checks"]
        if c["name"] == "seams"
    )
    assert seams["passed"] > 0
    tree.run("revert")
    change(tree, changes)
    assert words in refused(tree.root, "apply", ours)


@pytest.mark.parametrize(
    "body",
    [
        "return hasattr(handler, 'new') and handler.new",
        "return getattr(request, 'new', None)",
        "try:\n    return handler.new\nexcept AttributeError:\n    return None",
        "handler.new = 1\nreturn handler.new",
        "setattr(handler, 'new', 1)\nreturn handler.new",
        "def start(self):\n    self.new = []\nreturn handler.new",
        "return handler.client.new",  # An interface: the object is of some subclass.
        "return request.prompt.new",  # Not the tree's.
        "return isinstance(request, dict) and request.keys()",
    ],
)
def test_what_may_be_there_is_no_misfit(tree, body):
    payload = "def hook(handler, request):\n" + textwrap.indent(body, "    ")
    assert "verified" in tree.run("apply", tree.overlay("ours", CALLED, payload)).stdout


def test_setting_an_attribute_does_not_excuse_reading_it_first(tree):
    ours = tree.overlay("ours", CALLED, line("handler.most = handler.most + 1"))
    assert "reads `most`" in refused(tree.root, "apply", ours)


def test_a_wrapper_that_passes_on_what_it_does_not_know_fits(tree):
    change(tree, NEW_KEYWORD)
    tolerant = WRAPPER.replace("special)", "*args, **options)")
    assert "verified" in tree.run("apply", tree.overlay("ours", DECORATED, tolerant)).stdout


def test_verify_sees_a_later_change_to_a_file_that_no_overlay_edits(tree):
    tree.run("apply", tree.overlay("ours", CALLED, line("return handler.limit")))
    replace_in(tree.vllm / "engine.py", "self.limit", "self.most")
    assert "reads `limit`" in tree.run("verify", status=1).stderr


def test_overlays_lists_the_misfit_under_its_overlay(tree):
    ours = tree.overlay("ours", CALLED, line("return handler.most"))
    listed = patcher_json("overlays", ours, "--root", tree.root)["overlays"]
    [[state]] = (overlay["states"] for overlay in listed if overlay["name"] == "ours")
    assert state["state"] == "mismatch"
    assert "reads `most`" in state["reason"]
