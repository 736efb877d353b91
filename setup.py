"""Compile the hot loops: every module that has a .pxd file beside it.

Without a working C compiler the same .py files are installed and run interpreted.
"""

import ast
import os
import runpy
from collections.abc import Iterable, Iterator
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Their upper-case integers become C constants, so Python and C share one definition.
CONSTANT_MODULES = (
    "ibscope/limits.py",
    "ibscope/wire/numbers.py",
    "ibscope/wire/offsets.py",
    "ibscope/decode/kinds.py",
    *map(str, sorted(Path("ibscope").rglob("constants.py"))),
)
# Their Record classes become C structs; see ibscope/analysis/tracking/tables.py.
RECORD_MODULES = ("ibscope/analysis/tracking/records.py", "ibscope/traffic/generate/bulk/records.py")
HEADER_ONLY = (Path("ibscope/native.pxd"), Path("ibscope/wire/psn.pxd"))
GENERATED = Path("build/pxd")
DIRECTIVES = {"language_level": 3, "cdivision": True, "embedsignature": False}


def declared_constants(module: str) -> Iterator[str]:
    yield "cdef enum:"
    for name, value in runpy.run_path(module).items():
        if name.isupper() and type(value) is int:
            yield f"    {name} = {value}"


def declared_records(module: str) -> Iterator[str]:
    yield "from ibscope.native cimport *"
    for record in ast.parse(Path(module).read_text()).body:
        if isinstance(record, ast.ClassDef):
            name = record.name
            yield f"ctypedef struct _{name}:"
            for field in record.body:
                if isinstance(field, ast.AnnAssign):
                    yield f"    {ast.unparse(field.annotation)} {ast.unparse(field.target)}"
            yield f"ctypedef _{name}* {name}"
            yield f"cdef inline {name} {name.lower()}_at(WritableBytes table, i64 index) noexcept nogil:"
            yield f"    return <{name}>table + index"


def write_declarations(module: str, lines: Iterable[str]) -> None:
    text = "\n".join(lines) + "\n"
    target = GENERATED / Path(module).with_suffix(".pxd")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists() or target.read_text() != text:
        target.write_text(text)


class CompileHotLoops(build_ext):
    def run(self) -> None:
        for module in CONSTANT_MODULES:
            write_declarations(module, declared_constants(module))
        for module in RECORD_MODULES:
            write_declarations(module, declared_records(module))
        for extension in self.extensions:
            [translated] = cythonize(
                extension,
                build_dir="build/c",
                include_path=[".", str(GENERATED)],
                compiler_directives=DIRECTIVES,
                annotate=bool(os.environ.get("IBSCOPE_ANNOTATE")),
            )
            extension.sources = translated.sources
        self.parallel = os.cpu_count()
        super().run()


def hot_loops() -> list[Extension]:
    sources = [
        pxd.with_suffix(".py") for pxd in sorted(Path("ibscope").rglob("*.pxd")) if pxd not in HEADER_ONLY
    ]
    return [
        Extension(
            ".".join(source.with_suffix("").parts),
            [str(source)],
            extra_compile_args=["-g0", "-O3"],
            optional=True,
        )
        for source in sources
    ]


setup(ext_modules=hot_loops(), cmdclass={"build_ext": CompileHotLoops})
