"""Builds a user's loss with f2py and meson, once for each user, and loads it."""

import contextlib
import hashlib
import importlib.util
import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any
lazy import fcntl

import numpy as np

from athena_py import _native
from athena_py.parity import _sources
from athena_py.parity._sources import BuildError, run_tool

_PUBLIC = "src/athena_py__loss.f90"
_SUFFIX: str = sysconfig.get_config_var("EXT_SUFFIX")
# These could ask for -march=native or fast-math, and the cache is shared between machines.
_IGNORED_VARIABLES = ("FFLAGS", "CFLAGS", "CPPFLAGS", "LDFLAGS")


@cache
def project() -> dict[str, str]:
    """The files that every build starts from: ours, with the library's sources in src/."""

    def walk(folder: Traversable, prefix: str) -> Iterator[tuple[str, str]]:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            if entry.is_dir():
                yield from walk(entry, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry.read_text("latin-1")

    return dict(walk(resources.files("athena_py.parity") / "fortran" / "compiled", ""))


def load(files: dict[str, str]) -> Any:
    """Return the extension module made from the project and these files, building it if need be."""
    target = (_native.isa, _SUFFIX, platform.libc_ver(), os.environ.get("FC"))
    key = hashlib.sha256(json.dumps([files, project(), target]).encode()).hexdigest()[:32]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "athena_py"
    path = folder / f"{key}{_SUFFIX}"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _lock(folder / f"{key}.lock"):
            if not path.exists():
                with tempfile.TemporaryDirectory(prefix="athena_py-") as scratch:
                    _publish(_build(files, Path(scratch)), path)
    if path.stat().st_uid not in (0, os.getuid()):
        raise PermissionError(
            f"{path} belongs to another user; set XDG_CACHE_HOME to your own folder"
        )
    spec = importlib.util.spec_from_file_location("_user_loss", path.absolute())
    assert spec is not None
    assert spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except ImportError as error:
        raise BuildError(f"the loss does not load; is a source missing? {error}") from error


@contextlib.contextmanager
def _lock(path: Path) -> Iterator[None]:
    with open(path, "a") as file:
        # Some cluster file systems have no locks. Several processes then build, which is safe.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _publish(built: Path, path: Path) -> None:
    """Others see the whole file or none."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(built.read_bytes())
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def _build(files: dict[str, str], folder: Path) -> Path:
    import numpy.f2py

    search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    if missing := [tool for tool in ("meson", "ninja") if not shutil.which(tool, path=search)]:
        raise BuildError(
            f"compile_loss needs {' and '.join(missing)}, from the extra 'all': "
            "install athena_py[all], or run pip install meson ninja"
        )
    environment = {k: v for k, v in os.environ.items() if k not in _IGNORED_VARIABLES}
    environment |= {"PATH": search, "NINJA_STATUS": "[ninja] "}

    user = {name: text for name, text in files.items() if name.startswith("user/")}
    public = _public_module(user)
    for name, text in (project() | files | {_PUBLIC: public}).items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text, "latin-1")
    modules = _library_modules(folder, user | {_PUBLIC: public})
    in_core = all(path.parent.name in ("src", "core") for path in modules.values())
    options = {
        "flags": json.loads(project()["flags.json"])[_native.isa].split(),
        "modules": list(modules),
        # The installed kernels run the shared loop; of this copy, only a built-in formula can run.
        "library_optimization": "0" if in_core else "3",
        "numpy_dirs": [np.get_include(), numpy.f2py.get_include()],
        "user_sources": list(user),
    }
    settings = "".join(f"{name} = {value!r}\n" for name, value in options.items())
    machine = f"[binaries]\npython = {sys.executable!r}\n[project options]\n{settings}"
    (folder / "native.ini").write_text(machine)
    run_tool(["meson", "setup", "build", "--native-file", "native.ini"], folder, environment)
    for text in user.values():  # The compiler quotes a bad line from the file that it names
        for name, original in _sources.originals(text).items():
            (folder / "build" / os.fsdecode(name.encode("latin-1"))).write_text(original, "latin-1")
    try:
        run_tool(["ninja", "-C", "build"], folder, environment)
    except BuildError as error:
        # Ninja's progress and the long commands would bury the compiler's message.
        noise = r"(?m)^(\[ninja\].*|ninja.*|FAILED:.*\n.*)\n?"
        raise BuildError("the loss does not build:\n" + re.sub(noise, "", str(error))) from None
    return folder / "build" / f"_user_loss{_SUFFIX}"


def _public_module(user: dict[str, str]) -> str:
    """athena_py__loss, less the modules of which the user names nothing, to build sooner."""
    words = set(re.findall(r"\w+", " ".join(user.values()).lower()))
    return "".join(
        f"{line}\n".replace(", ", ", &\n")
        for line in _sources.statements(_PUBLIC, project()[_PUBLIC])
        if "only:" not in line or words & set(re.findall(r"\w+", line.partition("only:")[2]))
    )


def _library_modules(folder: Path, files: dict[str, str]) -> dict[str, Path]:
    """The library's modules that these files use, directly or not. Each has a file of its name."""
    paths = {path.stem: path for path in (folder / "src").rglob("*.[fF]90")}
    needed, pending = {}, [*_sources.modules_used(*item) for item in files.items()]
    while pending:
        if (module := pending.pop()) in paths and module not in needed:
            needed[module] = paths[module]
            text = _sources.with_includes(paths[module], _sources.read_source(paths[module]))
            pending += _sources.modules_used(module, text)
    return needed
