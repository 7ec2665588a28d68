"""Every kernel family builds, with no new spill or serialised wgmma, by each compiler for each target."""

import collections

import pytest

from support import BUILD, run
from support.compilers import VERSIONS, nvrtc

EVERYWHERE = {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90"}
CLAIMED = {
    "11.8.89": EVERYWHERE | {"sm_61"},
    "12.0.76": EVERYWHERE | {"sm_61", "sm_90a"},
    "12.4.127": EVERYWHERE | {"sm_61", "sm_90a"},
    "12.8.93": EVERYWHERE | {"sm_61", "sm_90a", "sm_100", "sm_120"},
    "13.0.88": EVERYWHERE | {"sm_90a", "sm_100", "sm_120"},
}


@pytest.mark.timeout(1800)
def test_every_family_builds_cleanly_for_every_compiler_and_target():
    done = run(BUILD / "tests/matrix", *map(nvrtc, VERSIONS), status=None, timeout=1800)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, "\n".join(line for line in lines if not line.startswith("ok ")) + done.stderr

    families = collections.defaultdict(set)
    for _, compiler, target, family, *_ in map(str.split, lines[:-1]):
        families[compiler, target].add(family)
    assert set(families) == {(compiler, target) for compiler in CLAIMED for target in CLAIMED[compiler]}
    for (_, target), built in families.items():
        assert "portable" in built
        assert ("sm80" in built) == (target != "sm_61")
        assert ("sm90" in built) == (target == "sm_90a")
