"""Runs beside transformers 5: saves images as people do, and says what a chat with them gives."""

import base64
import functools
import hashlib
import io
import json
from pathlib import Path

import calls
import numpy as np
import torch
import transformers
from PIL import Image
from transformers.image_utils import load_image
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

torch.set_grad_enabled(False)
PAD = "<|image_pad|>"


def _values(width, height, seed, channels=3):
    """Coarse noise: no two orientations are alike, and a lossy format keeps most of it."""
    coarse = np.random.default_rng(seed).integers(256, size=(9, 9, channels), dtype=np.uint8)
    return coarse[np.arange(height) * 9 // height][:, np.arange(width) * 9 // width]


def _picture(width, height, seed):
    return Image.fromarray(_values(width, height, seed))


def _url(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


def picture(width, height, seed=0, kind="PNG"):
    return _url(_picture(width, height, seed), kind)


def _on_white(rgba):
    colours, alpha = rgba[..., :3].astype(float), rgba[..., 3:] / 255
    return _url(Image.fromarray((colours * alpha + 255 * (1 - alpha)).round().astype(np.uint8)))


def _turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def files():
    """By name: what is sent, and what transformers is given.

    The two differ where transformers 5.17 isn't what a person sees: it drops the alpha, and it
    clips 16-bit grey. There it gets an opaque 8-bit copy that is made without Pillow's help.
    """
    rgb, wide, rgba = _picture(150, 100, 1), _picture(200, 70, 2), _values(90, 120, 3, 4)
    grey, frames = rgba[..., 0], {"save_all": True, "append_images": [_picture(150, 100, 4)]}
    same = {
        "png": _url(rgb),
        "jpeg": _url(rgb, "JPEG"),
        "progressive": _url(wide, "JPEG", progressive=True),
        "phone": _url(rgb, "MPO", **frames),
        "webp": _url(rgb, "WEBP"),
        "gif": _url(wide, "GIF"),
        "animated-gif": _url(rgb, "GIF", **frames),
        "animated-webp": _url(rgb, "WEBP", **frames),
        "grey": _url(wide.convert("L")),
        "grey-jpeg": _url(wide.convert("L"), "JPEG"),
        "one-bit": _url(rgb.convert("1")),
        "palette": _url(rgb.quantize(16)),
        "cmyk": _url(rgb.convert("CMYK"), "JPEG"),
        "turned-jpeg": _url(wide, "JPEG", exif=_turned(6)),
        "mirrored-png": _url(wide, exif=_turned(5)),
        "turned-webp": _url(wide, "WEBP", exif=_turned(8)),
        "one-pixel": _url(Image.new("L", (1, 1), 90)),
        "one-wide": picture(1, 150),
        "one-high": picture(40, 1),
        "three-high": picture(50, 3),
        "tie": picture(80, 112),
        "screenshot": picture(1920, 1080),
    }
    keyed = rgb.quantize(8)
    shown = np.dstack([np.asarray(keyed.convert("RGB")), 255 * (np.asarray(keyed) != 2)])
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    return {
        **{name: (url, url) for name, url in same.items()},
        "transparent": (_url(Image.fromarray(rgba)), _on_white(rgba)),
        "clear-webp": (_url(Image.fromarray(rgba), "WEBP", lossless=True), _on_white(rgba)),
        "clear-grey": (_url(Image.fromarray(rgba[..., 2:])), _on_white(rgba[..., [2, 2, 2, 3]])),
        "clear-palette": (_url(keyed, transparency=2), _on_white(shown)),
        "clear-gif": (_url(keyed, "GIF", transparency=2), _on_white(shown)),
        "16-bit": (_url(deep), _url(Image.fromarray(grey))),
        "clear-16-bit": (
            _url(deep, transparency=int(grey[0, 0]) * 257),
            _url(Image.fromarray(np.where(grey == grey[0, 0], 255, grey))),
        ),
        "damaged-exif": (_url(rgb, exif=b"Exif\0\0nonsense"), same["png"]),
    }


def fits(sizes, least, most):
    return [smart_resize(height, width, 32, least, most)[::-1] for width, height in sizes]


def _processed(folder, urls, least, most, **options):
    stored = json.loads(Path(folder, "preprocessor_config.json").read_text())
    processor = transformers.Qwen2VLImageProcessorPil(**stored, min_pixels=least, max_pixels=most)
    return processor(list(map(load_image, urls)), return_tensors="pt", **options)


def pixels(folder, url, least, most):
    """The shape and a hash of the resized pixels, which are taken back out of the patches."""
    made = _processed(folder, [url], least, most, do_rescale=False, do_normalize=False)
    _, rows, columns = made["image_grid_thw"][0].tolist()
    patches = made["pixel_values"].view(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[..., 0, :, :]
    whole = patches.permute(0, 2, 5, 1, 3, 6, 4).reshape(rows * 16, columns * 16, 3).byte()
    return whole.shape, hashlib.sha256(whole.numpy().tobytes()).hexdigest()


@functools.cache
def _loaded(folder):
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def chat(folder, messages, least, most, count=0, **template_values):
    """The prompt's tokens, and the next `count` greedy ones with their log-probabilities."""
    model, tokenizer = _loaded(folder)
    parts = (p for m in messages if isinstance(m.get("content"), list) for p in m["content"])
    images = _processed(
        folder, [p["image_url"]["url"] for p in parts if "image_url" in p], least, most
    )
    first, *rest = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, **template_values
    ).split(PAD)
    lengths = (images["image_grid_thw"].prod(1) // 4).tolist()
    text = first + "".join(
        PAD * length + after for length, after in zip(lengths, rest, strict=True)
    )
    prompt, answer, logprobs = tokenizer.encode(text), [], []
    for _ in range(count):
        tokens = torch.tensor([prompt + answer])
        kinds = (tokens == model.config.image_token_id).int()
        kinds[:, len(prompt) :] = 0
        scores = model(tokens, mm_token_type_ids=kinds, **images).logits[0, -1].log_softmax(0)
        answer.append(int(scores.argmax()))
        logprobs.append(float(scores.max()))
        if answer[-1] == model.config.image_token_id:  # transformers would want pixels for it.
            break
    return {"prompt": prompt, "answer": answer, "logprobs": logprobs}


if __name__ == "__main__":
    calls.serve(globals())
