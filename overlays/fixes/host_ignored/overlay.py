from patcher.api import AddImport, Edits, Installation, Overlay, Replace, abilities

SERVER = "entrypoints/openai/api_server.py"


def edits(vllm: Installation) -> Edits:
    [(function, address), *_] = abilities.binds_everywhere(vllm)
    return {
        SERVER: [
            AddImport("from vllm._overlays.host_ignored import socket_for"),
            Replace("socket.socket(...)", "socket_for(args.host)", within=function),
            Replace(address, '(args.host or "", args.port)', within=function),
        ]
    }


OVERLAY = Overlay(
    summary="Listen where --host says, and restart on the same port at once",
    edits=edits,
)
