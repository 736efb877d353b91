"""Builds a copy of the package in which only two small modules are hot loops."""

import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")


def test_a_build_is_incremental_and_all_or_nothing(tmp_path):
    shutil.copytree(ROOT / "ibscope", tmp_path / "ibscope", ignore=shutil.ignore_patterns("*.so", "*.pxd"))
    shutil.copy(ROOT / "setup.py", tmp_path)
    # `--version` looks at the scanner, which compiles throughout. The other module is made to fail.
    for name in ("scanner", "other"):
        (tmp_path / f"ibscope/decode/{name}.py").write_text("VALUE = 1\n")
        (tmp_path / f"ibscope/decode/{name}.pxd").touch()
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "IBSCOPE_ENGINE": ""}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )

    def build():
        return python("setup.py", "build_ext", "--inplace", "--build-lib", "build/lib")

    def compiled():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.so")}

    build()
    first = compiled()
    assert len(first) == 4  # Each module is both in place and in the folder that a wheel is made from.
    assert "(compiled engine)" in python("-m", "ibscope", "--version").stdout
    build()
    assert compiled() == first

    (tmp_path / "ibscope/decode/other.pxd").write_text('cdef extern from "absent.h":\n    pass\n')
    assert "ibscope will run interpreted" in build().stderr
    assert compiled() == {}
    assert "(python engine)" in python("-m", "ibscope", "--version").stdout
