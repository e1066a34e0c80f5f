"""A miniature image, and overlays for it."""

from tests.support import TRANSFORMERS, VLLM, patcher, write

FILES = {
    f"{VLLM}/__init__.py": "",
    f"{VLLM}/version.py": '__version__ = "0.6.3"\n',
    f"{VLLM}/server.py": "import os\n\n\ndef serve():\n    return 'vendor'\n",
    f"{VLLM}/registry.py": '"""Models."""\nMODELS = {\n    "Llama": ("llama", "Llama"),\n}',
    f"{VLLM}/llama.py": "class Llama:\n    pass\n",
    f"{VLLM}/_custom_ops.py": "import os\n",
    f"{VLLM}/_C.abi3.so": "native",
    f"{VLLM}/__pycache__/server.cpython-310.pyc": "stale",
    f"{VLLM}/../ixformer/__init__.py": "import os\n",
    f"{VLLM}/../torch/__init__.py": "import os\n",
    f"{TRANSFORMERS}/__init__.py": '__version__ = "4.51.3"\n',
}

GREETING = """{"server.py": [
    AddImport("from vllm._overlays.greeting import greet"),
    Replace("'vendor'", "greet()", within="serve"),
]}"""
MODEL = """{"registry.py": [
    AddEntry("MODELS", "New", '("llama", "Llama")', leads_to="vllm.llama:Llama"),
]}"""


class Toy:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "root"
        self.vllm = self.root / VLLM
        for name, text in FILES.items():
            write(self.root / name, text)
        (self.vllm / "server.py").chmod(0o750)
        (self.root / "usr/local/corex").symlink_to("/usr/local/corex-3.2.3")
        (self.root / "usr/local/corex-3.2.3/lib").symlink_to("lib64")
        self.greeting = self.overlay("greeting", GREETING, "def greet():\n    return 'ours'\n")
        self.model = self.overlay("model", MODEL)

    def overlay(self, name, edits="{}", payload=None, more="", version=""):
        """The flag that asks for a new overlay."""
        folder = self.folder / f"overlays{version}" / name
        declaration = f"OVERLAY = Overlay(summary='A test', edits={edits}, {more})"
        write(folder / "overlay.py", f"from patcher.api import *\n{declaration}\n")
        if payload is not None:
            write(folder / "payload/__init__.py", payload)
        return f"--with={folder}"

    def add_kernels(self):
        write(self.vllm / "model_executor/models/corex_gdn.py", "import os\n")
        return write(self.root / "usr/local/corex-3.2.3/lib64/libcorex_gdn.so", "kernel")

    def run(self, *arguments, status=0):
        return patcher(*arguments, "--root", self.root, status=status)

    def apply(self):
        return self.run("apply", self.greeting, self.model)
