"""Server-sent events, read as strictly as the clients that break on them."""

from patcher.client.faults import Fault
from patcher.client.http import Response

_DONE = b"[DONE]"
_IGNORED = (b"", b"id", b"retry")  # b"" is a comment, such as a keep-alive.


def read_events(response: Response) -> list[bytes]:
    """The data of each event before [DONE]."""
    events = [data for _, data in _read(response)]
    if events[-1:] != [_DONE] or _DONE in events[:-1]:
        came = f"a stream that ends with {_shown(events[-1])}" if events else "an empty stream"
        raise Fault("one `data: [DONE]`, at the end of the stream", came)
    return events[:-1]


def read_named_events(response: Response) -> list[tuple[str, bytes]]:
    """The name and the data of each event, for the APIs in which [DONE] may be left out."""
    events = _read(response)
    return events[:-1] if events and events[-1][1] == _DONE else events


def _read(response: Response) -> list[tuple[str, bytes]]:
    if not response.content_type.lower().startswith("text/event-stream"):
        came = f"{response.content_type or 'no type'}: {response.text}"
        raise Fault("a stream of type text/event-stream", came)
    events: list[tuple[str, bytes]] = []
    event, pending = "", list[bytes]()
    for line in response.data.splitlines():
        name, _, value = line.partition(b":")
        if name == b"data":
            pending.append(value.removeprefix(b" "))
        elif name == b"event":
            event = _shown(value.removeprefix(b" "))
        elif name not in _IGNORED:
            raise Fault("only `data:` lines and comments in a stream", _shown(line))
        elif not line:
            events += [(event, b"\n".join(pending))] if pending else []
            event, pending = "", []
    if pending:
        raise Fault("an empty line after each event", f"the end, after {_shown(pending[-1])}")
    return events


def _shown(data: bytes) -> str:
    return data.decode(errors="replace")
