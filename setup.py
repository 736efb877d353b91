"""Compiles the hot loops, which are the modules that have a .pxd file beside them.

The build is all or nothing. If the C compiler is missing or fails on any module, no compiled module is
kept, and the same .py files run interpreted.
"""

import ast
import gc
import os
import runpy
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

# Their upper-case integers become C constants, so Python and C share one definition.
CONSTANT_MODULES = (
    "ibscope/limits.py",
    "ibscope/wire/numbers.py",
    "ibscope/wire/offsets.py",
    "ibscope/decode/kinds.py",
    *map(str, sorted(Path("ibscope").rglob("constants.py"))),
)
# Their Record classes become C structs; see ibscope/analysis/tracking/tables.py.
RECORD_MODULES = (
    "ibscope/analysis/performance/records.py",
    "ibscope/analysis/tracking/records.py",
)
# Their functions become inline C functions in each hot loop that imports them, since a call between compiled
# modules goes through a pointer. They have only imports, integer constants and functions that need no GIL.
INLINED_MODULES = (
    "ibscope/analysis/tracking/events.py",
    "ibscope/analysis/tracking/steps.py",
    "ibscope/decode/templates.py",
    "ibscope/wire/ipoib.py",
    "ibscope/wire/mrc.py",
    *(
        str(path)
        for path in Path("ibscope/analysis/tracking/ib").glob("[a-z]*.py")
        if path.stem != "transport"
    ),
)
# These modules spend their time in Python's own functions, yet they make most of the generated C.
# Optimizing them fully would take most of the build and gain next to nothing.
LIGHTLY_OPTIMIZED = (
    "ibscope/analysis/protocols/",
    "ibscope/analysis/tracking/cm_waits",
    "ibscope/analysis/tracking/handshakes",
    "ibscope/analysis/tracking/subnet/",
    "ibscope/decode/dispatch/message",
    "ibscope/decode/dispatch/stage",
    "ibscope/traffic/endpoints/",
    "ibscope/traffic/generate/workload",
    "ibscope/traffic/peer/load",
    "ibscope/traffic/scenario/triggers",
)
# Every packet goes through these, and they are faster with more inlining.
HIGHLY_OPTIMIZED = (
    "ibscope/analysis/performance/gaps",
    "ibscope/analysis/tracking/directions",
    "ibscope/analysis/tracking/ib/transport",
    "ibscope/capture/walker",
    "ibscope/decode/scanner",
)
# These declare only inline functions, so their .py files are not compiled.
HEADER_ONLY = {Path("ibscope/native.pxd"), Path("ibscope/wire/crc32c.pxd"), Path("ibscope/wire/psn.pxd")}
GENERATED = Path("build/pxd")
# Without `binding`, a module needs no copy of Cython's introspectable function type.
DIRECTIVES = {"language_level": 3, "cdivision": True, "binding": False}
C_FLAGS = [
    "-g0",
    "-fno-plt",  # Calls into Python skip one jump.
    "-DCYTHON_SMALL_CODE=__attribute__((cold, optimize(0)))",  # This marks code that runs once, on import.
    "-w",  # Warnings about generated C help nobody who installs it.
]
HIGH_FLAGS = [
    "-O3",
    "-fno-tree-vectorize",  # A wide load of fields that were just stored one by one stalls the processor.
    "--param=max-inline-insns-single=1000",
    "--param=large-function-growth=1000",
]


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


def declared_inline(module: str) -> Iterator[str]:
    for node in ast.parse(Path(module).read_text()).body:
        if isinstance(node, ast.Import):
            yield f"c{ast.unparse(node)}"
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                if Path(*node.module.split("."), f"{each.name}.py").exists():
                    yield f"cimport {node.module}.{each.name} as {each.asname or each.name}"
                else:
                    yield f"from {node.module} cimport {ast.unparse(each)}"
        elif isinstance(node, ast.Assign):
            yield f"cdef enum:\n    {ast.unparse(node)}"
        elif isinstance(node, ast.FunctionDef):
            result = ast.unparse(node.returns).replace("None", "void")
            arguments = ", ".join(f"{ast.unparse(each.annotation)} {each.arg}" for each in node.args.args)
            yield f"cdef inline {result} {node.name}({arguments}) noexcept nogil:"
            yield from ast.unparse(node).splitlines()[1:]


def write_declarations(module: str, lines: Iterable[str]) -> None:
    text = "\n".join(lines) + "\n"
    target = GENERATED / Path(module).with_suffix(".pxd")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists() or target.read_text() != text:
        target.write_text(text)


class CompileHotLoops(build_ext):
    def run(self) -> None:
        self.parallel = os.cpu_count()
        self.translate_to_c()
        roots = [Path(self.build_lib), Path()] if self.inplace else [Path(self.build_lib)]
        try:
            super().run()
        except (BaseError, CCompilerError) as error:
            self.warn(f"ibscope will run interpreted, because the C compiler failed: {error}")
            self.extensions = []
        for root in roots:
            self.remove_other_modules(root)

    def translate_to_c(self) -> None:
        for module in CONSTANT_MODULES:
            write_declarations(module, declared_constants(module))
        for module in RECORD_MODULES:
            write_declarations(module, declared_records(module))
        for module in INLINED_MODULES:
            write_declarations(module, declared_inline(module))
        gc.set_threshold(500_000)  # Cython would spend much of its time in the garbage collector.
        translated = cythonize(
            self.extensions,
            nthreads=self.parallel,
            build_dir="build/c",
            include_path=[".", str(GENERATED)],
            compiler_directives=DIRECTIVES,
            annotate=bool(os.environ.get("IBSCOPE_ANNOTATE")),
        )
        for extension, in_c in zip(self.extensions, translated, strict=True):
            extension.sources = in_c.sources
        # The largest start first, so that all cores finish together.
        self.extensions.sort(key=lambda extension: -os.path.getsize(extension.sources[0]))

    def remove_other_modules(self, root: Path) -> None:
        """Deletes the compiled modules that are not of this build, since each would hide its .py file."""
        built = {root / self.get_ext_filename(extension.name) for extension in self.extensions}
        for path in set(root.glob(f"ibscope/**/*{EXTENSION_SUFFIXES[0]}")) - built:
            path.unlink()


def hot_loop(source: Path) -> Extension:
    level = "-O1" if str(source).startswith(LIGHTLY_OPTIMIZED) else "-O2"
    flags = HIGH_FLAGS if str(source).startswith(HIGHLY_OPTIMIZED) else [level]
    name = ".".join(source.with_suffix("").parts)
    return Extension(name, [str(source)], extra_compile_args=[*flags, *C_FLAGS])


if __name__ == "__main__":
    declarations = sorted(set(Path("ibscope").rglob("*.pxd")) - HEADER_ONLY)
    setup(
        ext_modules=[hot_loop(pxd.with_suffix(".py")) for pxd in declarations],
        cmdclass={"build_ext": CompileHotLoops},
    )
