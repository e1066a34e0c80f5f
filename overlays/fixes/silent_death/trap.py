from patcher.traps import Trap, has_code

TRAP = Trap(
    file="entrypoints/launcher.py",
    effect="when the engine dies, streams are cut, and the server lingers or exits with status 0",
    detect=has_code("(...).should_exit", "def serve_http(): ..."),
)
