"""Small roots laid out like vendors' images. `{}` in a name is the site."""

from tests.patching.toy import FILES
from tests.support import VLLM, write

SITE = "usr/local/lib/python3.12/site-packages"
_VLLM = {
    name.removeprefix(f"{VLLM}/"): text
    for name, text in FILES.items()
    if name.startswith(VLLM) and ".." not in name and "__pycache__" not in name
}


def vllm(folder="{}", version=None):
    files = {f"{folder}/vllm/{name}": text for name, text in _VLLM.items()}
    return files | (distribution("vllm", version) if version else {})


def distribution(name, version, **notes):
    folder = f"{{}}/{name}-{version}.dist-info"
    return {f"{folder}/{file}": text for file, text in {"METADATA": "", **notes}.items()}


def package(name, folder="{}"):
    return {f"{folder}/{name}/__init__.py": "import os\n", f"{folder}/{name}/_ops.so": "kernel"}


def plugin(name, folder="{}"):
    entries = (
        "[console_scripts]\r\ntool = other:main\r\n\r\n"
        f"[vllm.platform_plugins]\r\ncard = {name}:register\r\n\r\n"
        "[vllm.general_plugins]\r\nmodels = another.models:register\r\n"
    )
    return package(name, folder) | distribution(name, "1.0", **{"entry_points.txt": entries})


def lay(root, files, site=SITE):
    for name, text in files.items():
        write(root / name.replace("{}", site).lstrip("/"), text)
    return root
