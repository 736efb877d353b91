"""Installs a copy of the checkout into new environments, as a user would."""

import shutil
import sys

import pytest

from support import PUBLIC, ROOT, public, run, sample, tool

pytestmark = [pytest.mark.install, pytest.mark.xdist_group("install")]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name in tool("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "clone" / name)
    for arguments in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m copy"):
        tool("git", *arguments.split(), cwd=folder / "clone")
    tool(sys.executable, "-m", "build", "--outdir", folder, folder / "clone")
    [wheel], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+file://{folder / 'clone'}"}


def quick_compiler(folder):
    """Optimizing takes most of a build's time, and the wheel has had it done to the same sources."""
    (path := folder / "cc").write_text('#!/bin/sh\nexec gcc "$@" -O0\n')
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("source", "engine"),
    [("wheel", "compiled"), ("sdist", "compiled"), ("git", "compiled"), ("sdist", "python")],
)
def test_an_installed_copy_decodes_as_the_checkout_does(tmp_path, monkeypatch, sources, source, engine):
    tool(sys.executable, "-m", "venv", tmp_path / "venv")
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it may lead to the checkout
    monkeypatch.setenv("CC", "/no/such/compiler" if engine == "python" else quick_compiler(tmp_path))
    tool(tmp_path / "venv/bin/pip", "install", "--no-cache-dir", "--no-compile", sources[source])
    installed = tmp_path / "venv/bin/ibscope"
    assert f"({engine} engine)" in tool(installed, "--version", cwd=tmp_path)
    for capture in (public("rocev2-rxe-rping") if PUBLIC.is_dir() else sample("rocev2"), sample("iwarp")):
        for arguments in (("read", "-V", "-Y", "rdma"), ("flows",)):
            assert (
                tool(installed, *arguments, capture, cwd=tmp_path)
                == run(*arguments, capture, cwd=ROOT).stdout
                != ""
            )
    tool(tmp_path / "venv/bin/python", "-c", "import ibscope.layers, ibscope.tui.app", cwd=tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/ibscope/tui/*.tcss"))
