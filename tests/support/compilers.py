"""The real NVRTC libraries that `make test` fetches, and altered copies of them."""

import os
import shutil

import pytest

from support import BUILD, ROOT

VERSIONS = {"11.8": "11.8.89", "12.0": "12.0.76", "12.4": "12.4.127", "12.8": "12.8.93", "13.0": "13.0.88"}


def nvrtc(release):
    """The library's path. GEMMD_TEST_NVRTC may name another folder of releases."""
    folder = ROOT / os.environ.get("GEMMD_TEST_NVRTC", ".deps/nvrtc") / release
    return next(folder.glob("libnvrtc.so.*"), None) or pytest.skip(f"`make deps` fetches NVRTC {release}")


class AlteredNvrtc:
    """Installs tests/preload/altered_nvrtc.c, over a real release, as `path`."""

    def __init__(self, folder, release="12.4", behaviour=""):
        real = nvrtc(release)
        self.folder = folder / "altered"
        self.path = self.folder / "libnvrtc.so.12"
        self.folder.mkdir()
        (self.folder / "real").symlink_to(real)
        (self.folder / "compiles").touch()
        (self.folder / "hangs").touch()
        for builtins in real.parent.glob("libnvrtc-builtins.so.*"):
            (self.folder / builtins.name).symlink_to(builtins)
        self.reinstall(behaviour)

    def behave(self, behaviour):
        """In one step, or a hanging compile could find the file empty."""
        (self.folder / "next").write_text(behaviour)
        (self.folder / "next").replace(self.folder / "behaviour")

    def reinstall(self, behaviour):
        """Replaces the library's file too, as an upgrade does."""
        self.behave(behaviour)
        shutil.copy(BUILD / "tests/altered_nvrtc.so", self.folder / "new")
        (self.folder / "new").replace(self.path)

    @property
    def compiles(self):
        """Trial compiles included."""
        return (self.folder / "compiles").stat().st_size

    @property
    def hangs(self):
        """A compile that began just before `behave("hang")` counts in `compiles`, but not here."""
        return (self.folder / "hangs").stat().st_size
