"""Runs each cmocka program of this folder, from the sanitized build where `make test` has made one."""

from pathlib import Path

import pytest

from support import BUILD, ROOT, run


@pytest.mark.parametrize("name", sorted(path.stem for path in Path(__file__).parent.glob("test_*.c")))
def test_unit(name):
    build = BUILD / "sanitize" if (BUILD / "sanitize").exists() else BUILD
    done = run(build / "tests/unit" / name, cwd=ROOT)
    assert "[  PASSED  ]" in done.stdout + done.stderr
