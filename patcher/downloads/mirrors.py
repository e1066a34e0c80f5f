"""Use the package mirrors that pip and conda are set up for. uv and rattler don't read those."""

import configparser
import os
import sys
from pathlib import Path

import yaml

from patcher.errors import BadInput

_UV_NAMES = {
    "index-url": "UV_DEFAULT_INDEX",
    "cert": "SSL_CERT_FILE",
    "trusted-host": "UV_INSECURE_HOST",
    "proxy": "ALL_PROXY",
}


def uv_environment() -> dict[str, str]:
    """This process's environment, plus pip's settings where uv has none of its own."""
    environment = dict(os.environ)
    pip = _pip_settings()
    if "UV_INDEX_URL" in environment:
        pip.pop("index-url", None)
    for key, name in _UV_NAMES.items():
        if pip.get(key):
            environment.setdefault(name, " ".join(pip[key].split()))
    return environment


def conda_forge() -> str:
    """The conda-forge channel: its name, or its mirror's URL."""
    if chosen := os.environ.get("PATCHER_CONDA_CHANNEL"):
        return chosen
    settings = _condarc()
    custom = settings.get("custom_channels")
    base = (
        (custom.get("conda-forge") if isinstance(custom, dict) else None)
        or os.environ.get("CONDA_CHANNEL_ALIAS")
        or settings.get("channel_alias")
    )
    if base:
        return f"{str(base).rstrip('/')}/conda-forge"
    channels = settings.get("channels")
    listed = (str(url).rstrip("/") for url in (channels if isinstance(channels, list) else ()))
    return next((url for url in listed if url.endswith("/conda-forge")), "conda-forge")


def _pip_settings() -> dict[str, str]:
    home = Path.home()
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    chosen = os.environ.get("PIP_CONFIG_FILE")
    files: list[str | Path] = [
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        home / ".pip/pip.conf",
        config_home / "pip/pip.conf",
        Path(sys.prefix) / "pip.conf",
        chosen or os.devnull,
    ]
    parser = configparser.RawConfigParser(strict=False)
    for file in files if chosen != os.devnull else ():
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError) as error:
            raise BadInput(f"{file} is not a pip configuration: {error}") from None
    settings = {
        key.replace("_", "-"): value
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
    for key in _UV_NAMES:
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            settings[key] = value
    return settings


def _condarc() -> dict[str, object]:
    file = Path(os.environ.get("CONDARC") or Path.home() / ".condarc")
    try:
        settings = yaml.safe_load(file.read_bytes()) if file.is_file() else None
    except yaml.YAMLError as error:
        raise BadInput(f"{file} is not YAML: {error}") from None
    return settings if isinstance(settings, dict) else {}
