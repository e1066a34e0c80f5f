"""From flags, files and links to pixels, without a server."""

import json
import random
import struct
import zlib
from urllib.parse import quote

import numpy as np
import pytest

from patcher.rehearsal.tensor_file import write_tensors
from tests.model.reference import RemoteError
from tests.support import copy_root, write
from tests.vision.chats import chunk, content_of, data_url, png_header
from tests.vision.sites import site

USUAL = 65536, 2048 * 1024
PUBLIC = "127.0.0.2"  # It plays a public address.


def test_pixels_equal_transformers(ours, pillow, files, model):
    for limits in (USUAL, (4096, 32768)):
        found = {name: ours.pixels(sent, *limits) for name, (sent, _) in files.items()}
        wanted = {name: pillow.pixels(model, seen, *limits) for name, (_, seen) in files.items()}
        assert found == wanted
    assert ours.pixels(files["screenshot"][0], *USUAL)[0] == [1088, 1920, 3]


@pytest.mark.parametrize("limits", [USUAL, (65536, 2**24), (3136, 50000), (65536, 65536)])
def test_sizes_equal_transformers_unless_those_pass_the_limit(ours, pillow, limits):
    draw = random.Random(0)
    sizes = [[round(2 ** draw.uniform(0, 14)) for _ in "wh"] for _ in range(4000)]
    sizes += [[16 * width, 16 * height] for width in range(1, 40) for height in range(1, 40)]
    assert all(1024 <= width * height <= limits[1] for width, height in ours.fits(sizes, *limits))
    sizes = [size for size in sizes if max(size) <= 200 * min(size)]
    pairs = zip(ours.fits(sizes, *limits), pillow.fits(sizes, *limits), strict=True)
    comparable = [(found, wanted) for found, wanted in pairs if wanted[0] * wanted[1] <= limits[1]]
    assert len(comparable) > 1000
    assert all(found == wanted for found, wanted in comparable)


def test_base64_as_clients_write_it(ours, files):
    url = files["png"][0]
    head, text = url.split(",")
    assert {"+", "/", "="} <= set(text)
    spellings = (text.rstrip("="), text.replace("+", "-").replace("/", "_"), quote(text, ""))
    for spelling in (*spellings, f"{text[:76]}\r\n{text[76:]}\n"):
        assert ours.pixels(f"{head.upper()},{spelling}", *USUAL) == ours.pixels(url, *USUAL)


def with_chunks(url, *chunks):
    file, header = content_of(url), 33
    return data_url(b"".join([file[:header], *chunks, file[header:]]))


@pytest.mark.parametrize(
    ("kind", "flags"), [(b"zTXt", b"\0"), (b"iCCP", b"\0"), (b"iTXt", b"\1\0\0\0")]
)
def test_a_pngs_compressed_metadata_is_never_inflated(ours, files, kind, flags):
    """An editor's history or a printer's colour profile may take megabytes."""
    url = files["png"][0]
    extra = chunk(kind, b"name\0" + flags + zlib.compress(b"a" * 3_000_000))
    assert ours.pixels(with_chunks(url, *[extra] * 30), *USUAL) == ours.pixels(url, *USUAL)


def test_imagemagicks_compressed_exif_turns_a_png(ours, pillow, model):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIH6x", 8, 1, 0x0112, 3, 1, 6)
    text = f"\nexif\n{len(exif)}\n{exif.hex()}\n".encode()
    extra = chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(text))
    url = with_chunks(pillow.picture(512, 256), extra)
    found = ours.pixels(url, *USUAL)
    assert (found, found[0]) == (pillow.pixels(model, url, *USUAL), [512, 256, 3])


def test_a_later_turn_decodes_only_what_is_new_and_never_in_the_event_loop(ours, pillow):
    a, b, c = (pillow.picture(64, 64, seed) for seed in range(3))
    requests = [([a, b, a], 4096), ([a, b, c], 4096), ([b, c], 4096), ([a], 4096), ([a], 1024)]
    digests, threads = zip(*ours.turns(requests, capacity=2 * 64 * 64 * 3), strict=True)
    assert list(map(len, threads)) == [2, 1, 0, 1, 1]  # There is room for two.
    assert not any("MainThread" in names for names in threads)
    assert digests[0] == [*digests[1][:2], *digests[3]]
    assert len({*digests[1], *digests[4]}) == 4


def test_a_request_cant_ask_for_endless_decoding(ours):
    with pytest.raises(RemoteError, match="new images have 1,089,"):
        ours.turns([([png_header(8000, 8000 + n) for n in range(17)], 1024)], capacity=0)


def test_the_limits_come_from_the_checkpoint_and_the_flags(ours, model, tmp_path):
    def limits(folder, *flags):
        found = ours.settings("--model", folder, *flags)
        return found["min_pixels"], found["max_pixels"], found["max_images"]

    def kwargs(**values):
        return "--mm-processor-kwargs", json.dumps(values)

    assert limits(model) == (*USUAL, 999)
    assert limits(model, "--limit-mm-per-prompt", "image=3,video=1") == (*USUAL, 3)
    assert limits(model, "--limit-mm-per-prompt", '{"image": 5}') == (*USUAL, 5)
    assert limits(model, *kwargs(max_pixels=4096)) == (4096, 4096, 999)
    assert limits(model, *kwargs(size={"shortest_edge": 9, "longest_edge": 2**25}))[:2] == (
        9,
        2**25,
    )

    folder = copy_root(model, tmp_path / "model")
    stored = {"min_pixels": 2048, "max_pixels": 8192, "image_mean": [0, 0.5, 1], "image_std": 2}
    write(folder / "processor_config.json", json.dumps({"image_processor": stored}))
    assert limits(folder) == (2048, 8192, 999)
    found = ours.settings("--model", folder)
    assert (found["mean"], found["std"]) == ([0, 0.5, 1], [2, 2, 2])


def test_why_a_server_takes_no_images(ours, model, tmp_path):
    assert "--language-model-only" in ours.settings("--model", model, "--language-model-only")
    assert "image=0" in ours.settings("--model", model, "--limit-mm-per-prompt", "image=0")
    folder = copy_root(model, tmp_path / "model")
    write(folder / "preprocessor_config.json", json.dumps({"size": 224}))
    assert "size must be an object" in ours.settings("--model", folder)
    [weights] = folder.glob("*.safetensors")
    weights.unlink()
    write_tensors(weights, {"lm_head.weight": np.zeros((1, 1), np.float32)}, "float32")
    assert "no weights of a vision tower" in ours.settings("--model", folder)
    (folder / "preprocessor_config.json").unlink()
    assert "no preprocessor_config.json" in ours.settings("--model", folder)
    config = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", json.dumps({**config, "vision_config": None}))
    assert "no vision_config" in ours.settings("--model", folder)


def test_another_multimodal_model_refuses_the_flags_that_it_would_ignore(ours):
    assert ours.start_another(True) == "started"
    for flags in (["--language-model-only"], ["--allowed-media-domains", "a.test"]):
        assert ours.start_another(False, *flags) == "started"
        with pytest.raises(RemoteError, match=f"{flags[0]} works only with"):
            ours.start_another(True, *flags)


def test_which_addresses_are_public(ours):
    """These are only classified. Nothing connects to them."""
    inner = ["10.1.2.3", "127.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"]
    inner += ["0.0.0.0", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fd00::1"]
    inner += ["fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::a00:1", "2002:a00:1::", "64:ff9b::a00:1"]
    outer = ["11.0.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]
    verdicts = zip(inner + outer, ours.are_public(inner + outer), strict=True)
    assert [address for address, is_public in verdicts if is_public] == outer


@pytest.fixture
def public(local):
    with site(PUBLIC, local.server_port) as running:
        yield running


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1", "2130706433", "127.1", "0x7f.1", "[::ffff:127.0.0.1]", "in.test", "both.test"],
)
def test_a_local_address_is_refused_however_it_is_named(ours, local, public, host):
    names = {"in.test": [["127.0.0.1"]], "both.test": [[PUBLIC, "127.0.0.1"]]}
    link = f"http://{host}:{local.server_port}/file"
    for way in (link, f"{public.url}/to/{quote(link)}"):
        assert "private or local address" in ours.fetch([way], names, PUBLIC)
    assert (len(local.visits), len(public.visits)) == (0, 1)


def test_the_address_that_was_checked_is_the_one_connected_to(ours, local, public):
    host, names = f"turns.test:{local.server_port}", {"turns.test": [[PUBLIC], ["127.0.0.1"]]}
    assert ours.fetch([f"http://{host}/file"], names, PUBLIC) == [len(public.content)]
    assert (local.visits, public.visits) == ([], [f"{host}/file"])


def test_allowed_domains_may_be_local_and_are_the_only_ones(ours, local, public):
    def fetch(link):
        return ours.fetch([link], {"store.test": [["127.0.0.1"]]}, PUBLIC, allowed=["Store.Test"])

    store = f"http://store.test:{local.server_port}"
    assert fetch(f"{store}/file") == [len(local.content)]
    for link in (f"{public.url}/file", f"{store}/to/{public.url}/file", f"{local.url}/file"):
        assert "not among this server's --allowed-media-domains" in fetch(link)
    assert not public.visits


def test_a_signed_link_is_asked_for_as_it_is_written(ours, public):
    signed = "/signed/a%3Ab%281%29.png?key=a%2Fb%7E&until=10%3A00"
    for given, asked in (
        (f"{signed}#part", signed),
        (f"/to/{quote(signed)}", signed),
        ("/signed/my café 100%.png", "/signed/my%20caf%C3%A9%20100%25.png"),
        ("/folder/../file", "/file"),
    ):
        assert ours.fetch([public.url + given], {}, PUBLIC) == [len(public.content)]
        assert public.visits[-1] == public.url.removeprefix("http://") + asked


def test_limits_on_a_link(ours, public):
    def fetch(*paths, **options):
        return ours.fetch([f"{public.url}/{path}" for path in paths], {}, PUBLIC, **options)

    assert fetch("hops/5") == [len(public.content)]
    assert "redirects more than 5 times" in fetch("hops/6")
    assert "must start with" in fetch("to/file:///nothing")
    assert "over 16,384 characters" in fetch("file?" + "a" * 2**14)
    assert "HTTP 404" in fetch("missing")
    assert fetch("mebibytes/40") == [40 << 20]
    for paths in (["mebibytes/65"], ["mebibytes/40"] * 2, [f"promise/{2**30}"]):
        assert "64 MiB in all" in fetch(*paths)
    assert "didn't load within 0.2 s" in fetch("drip", timeout=0.2)
    assert "can't be fetched" in ours.fetch(["http://unknown.test/"], {}, PUBLIC)
