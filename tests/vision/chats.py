"""Chats with images, and files that no encoder would write."""

import base64
import struct
import zlib


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def message(*parts, role="user", **fields):
    """A part that is a string is a text."""
    content = [{"type": "text", "text": it} if isinstance(it, str) else it for it in parts]
    return {"role": role, "content": content, **fields}


def data_url(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def content_of(url):
    return base64.b64decode(url.partition(",")[2])


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_header(width, height):
    """A PNG that claims this size, and has hardly any pixels. Decoding it would say so."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return data_url(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0" * 9)[:5]))
