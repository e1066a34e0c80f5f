"""Runs in a patched tree: the code that loads images, with no server around it."""

import asyncio
import hashlib
import socket
import threading
from types import SimpleNamespace
from unittest import mock

import calls
from vllm._overlays.qwen3_5_images import addresses, decoding, fetching, loading, taking_images
from vllm._overlays.qwen3_5_images.cache import ImageCache
from vllm._overlays.qwen3_5_images.parts import ImagePart
from vllm._overlays.qwen3_5_images.sizing import Sizing
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.openai.cli_args import make_arg_parser
from vllm.utils import FlexibleArgumentParser


def settings(*argv):
    arguments = make_arg_parser(FlexibleArgumentParser()).parse_args(list(argv))
    model = AsyncEngineArgs.from_cli_args(arguments).create_engine_config().model_config
    return model.image_settings._asdict() if model.image_settings else model.why_text_only


def start_another(is_multimodal, *argv):
    """Our hook at the start of a server whose model isn't ours."""
    arguments = make_arg_parser(FlexibleArgumentParser()).parse_args(list(argv))
    config = SimpleNamespace(architectures=["Qwen2VLForConditionalGeneration"])
    model = SimpleNamespace(hf_config=config, is_multimodal_model=is_multimodal)
    return taking_images(lambda *_: "started")(None, model, None, arguments)


def fits(sizes, least, most):
    return [Sizing(32, least, most).fit(*size) for size in sizes]


async def _load(urls, sizing, cache):
    parts = [ImagePart(f"#{number}", url) for number, url in enumerate(urls)]
    files = await loading.read_files(parts, fetching.Fetcher(["nothing.invalid"], 60))
    return await loading.decode_files(files, sizing, cache)


def pixels(url, least, most):
    [image] = asyncio.run(_load([url], Sizing(32, least, most), ImageCache(0)))
    return image.pixels.shape, hashlib.sha256(image.pixels.tobytes()).hexdigest()


def turns(requests, capacity):
    """For each (urls, max_pixels): its digests, and the threads in which something was decoded."""
    cache, found = ImageCache(capacity), []

    def decode(*args):
        threads.append(threading.current_thread().name)
        return decoding.decode(*args)

    for urls, most in requests:
        threads = []
        with mock.patch.object(loading, "decode", decode):
            images = asyncio.run(_load(urls, Sizing(32, 1024, most), cache))
        found.append(([image.digest.hex() for image in images], threads))
    return found


def are_public(texts):
    return list(map(addresses.is_public, texts))


def fetch(links, names, public, allowed=(), timeout=60):
    """The length of each link's content, or the first refusal.

    No resolver is asked: `names` gives a list of addresses for each look-up of a name in turn, and
    repeats the last. The loopback address `public` plays a public one.
    """
    numeric = socket.getaddrinfo

    def resolve(host, port, *args, **options):
        answers = names.get(host, [[host]])
        found = answers.pop(0) if answers[1:] else answers[0]
        kind = {"type": socket.SOCK_STREAM, "flags": socket.AI_NUMERICHOST}
        return [info for address in found for info in numeric(address, port, **kind)]

    async def fetch_all():
        fetcher = fetching.Fetcher(allowed, timeout)
        return [len(await fetcher.fetch(link)) for link in links]

    with (
        mock.patch.object(socket, "getaddrinfo", resolve),
        mock.patch.object(
            fetching, "is_public", lambda it: it == public or addresses.is_public(it)
        ),
    ):
        try:
            return asyncio.run(fetch_all())
        except ValueError as error:
            return str(error)


if __name__ == "__main__":
    calls.serve(globals())
