"""A copy of the package whose compiled modules have AddressSanitizer and coverage."""

import filecmp
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BUILD_FILES = ("setup.py", "pyproject.toml", "README.md", "LICENSE")


def _mirror(tree):
    """Leaves unchanged files alone, so that only what changed is compiled again."""
    sources = [path for path in (ROOT / "ibscope").rglob("*.*") if path.suffix not in (".so", ".pyc")]
    wanted = {path.relative_to(ROOT) for path in sources} | set(map(Path, _BUILD_FILES))
    for name in wanted:
        if not (tree / name).exists() or not filecmp.cmp(ROOT / name, tree / name, shallow=False):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, tree / name)
    for path in list((tree / "ibscope").rglob("*.*")):
        source = path.with_name(path.name.split(".")[0] + ".pxd") if path.suffix == ".so" else path
        if path.suffix != ".pyc" and source.relative_to(tree) not in wanted:
            path.unlink()


def build(tree):
    if not shutil.which("clang"):
        sys.exit("fuzzing needs clang and its sanitizer headers (Debian: clang libclang-rt-dev)")
    _mirror(tree)
    compiler = {
        "CC": "clang",
        "LDSHARED": "clang -shared",
        "CFLAGS": "-fsanitize=address,fuzzer-no-link -fwrapv -w",
        "CCC_OVERRIDE_OPTIONS": "#+-O1 +-gline-tables-only",  # these come after setup.py's own
    }
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(command, cwd=tree, env=os.environ | compiler, check=True)
    # If any module fails, setup.py keeps none, and goes on.
    if not any((tree / "ibscope").rglob("*.so")):
        sys.exit("the hot loops did not compile with clang")
