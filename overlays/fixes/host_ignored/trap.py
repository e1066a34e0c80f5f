from patcher.traps import Trap, abilities

TRAP = Trap(
    file="entrypoints/openai/api_server.py",
    effect="--host is ignored, and a quick restart finds the port in use",
    detect=lambda vllm, file: abilities.binds_everywhere(vllm),
    cause=lambda launch: None if launch.flag("--host") in (None, "0.0.0.0") else "--host",
    certain=True,
    workaround="leave out --host and use a firewall",
)
