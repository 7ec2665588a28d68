"""Finds libgemmd and the programs: in this package, in the checkout's build, or else on the system."""

import os
import sys
from pathlib import Path
from typing import NoReturn

_PACKAGE = Path(__file__).resolve().parent


def locate(folder: str, name: str) -> str:
    """A path, or the bare name for the system to search for."""
    places = [_PACKAGE]
    if _PACKAGE.match("client/python/gemmd"):
        places.append(_PACKAGE.parents[2] / os.environ.get("GEMMD_BUILD", "build"))
    paths = (place / folder / name for place in places)
    return next((str(path) for path in paths if path.exists()), name)


def _become(name: str) -> NoReturn:
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would hand that on
    program = _PACKAGE / "bin" / name
    os.execv(program, [str(program), *sys.argv[1:]])


def kctl() -> NoReturn:
    _become("kctl")


def gemmd() -> NoReturn:
    _become("gemmd")
