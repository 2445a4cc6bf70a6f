"""Imports the compiled module, and says how to get a system library that it lacks."""

import importlib
import re
from typing import Any

# A wheel that pip built on this machine uses the machine's libraries.
_PACKAGES = {
    "libcrypto": "libssl-dev",
    "libcurl": "libcurl4-openssl-dev",
    "libfmt": "libfmt-dev",
    "libgcc_s": "libgcc-s1",
    "libjpeg": "libjpeg-dev",
    "libmpg123": "libmpg123-dev",
    "libpcre2-8": "libpcre2-dev",
    "libpng16": "libpng-dev",
    "libprometheus-cpp-core": "prometheus-cpp-dev",
    "libsndfile": "libsndfile1-dev",
    "libsoxr": "libsoxr-dev",
    "libspdlog": "libspdlog-dev",
    "libssl": "libssl-dev",
    "libstdc++": "libstdc++6",
    "libutf8proc": "libutf8proc-dev",
    "libwebp": "libwebp-dev",
    "libwebpdemux": "libwebp-dev",
    "libyaml-cpp": "libyaml-cpp-dev",
    "libz": "zlib1g",
}


def explain(fault: str) -> str | None:
    missing = re.match(r"((lib[^.]+)\S*): cannot open shared object file", fault)
    if missing is None:
        return None
    reinstall = "pip install --force-reinstall --no-cache-dir"
    if missing[2] not in _PACKAGES:
        return f"Quire needs {missing[1]}, which is missing. Install Quire again, with {reinstall}."
    return (
        f"Quire needs {missing[1]}, which is missing. On Debian or Ubuntu, install it with:\n"
        f"  sudo apt-get install {_PACKAGES[missing[2]]}\n"
        f"If that brings another version, install Quire again, with {reinstall}."
    )


def _load() -> Any:
    try:
        return importlib.import_module("quire._native")
    except ImportError as fault:
        if message := explain(str(fault)):
            raise ImportError(message) from None
        raise


native: Any = _load()
