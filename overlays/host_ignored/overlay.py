from patcher.api import AddImport, Overlay, Replace

OVERLAY = Overlay(
    summary="Listen where --host says, and restart on the same port at once",
    mends=["host-ignored"],
    edits={
        "entrypoints/openai/api_server.py": [
            AddImport("from vllm._overlays.host_ignored import socket_for"),
            Replace("socket.socket(...)", "socket_for(args.host)", within="run_server"),
            Replace("('', args.port)", '(args.host or "", args.port)', within="run_server"),
        ]
    },
)
