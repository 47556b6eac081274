"""Reads users' Fortran as far as a build needs to, and runs the tools that build it."""

import codecs
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

_FIXED_FORM = (".f", ".for", ".ftn", ".f77")
_STRING_OR_COMMENT = re.compile(r"""'[^'\n]*'|"[^"\n]*"|!.*""")
_USE = re.compile(r"(?:use(?:\s*,\s*non_intrinsic)?\s*(?:::|\s)|submodule\s*\()\s*(\w+)", re.I)
_INCLUDE = re.compile(r"""\s*#?\s*include\s*["']([^"']+)["']""", re.I)
_MODULE = re.compile(r"module\s+(\w+)$", re.I)


class BuildError(RuntimeError):
    """Fortran source could not be built. The message holds what the compiler said."""


def as_files(sources: Any, name: str) -> dict[Path, str]:
    """Read one source or several. Each is a path, or free-form Fortran of several lines."""
    several = [sources] if isinstance(sources, str | os.PathLike) else sources
    if not isinstance(several, Iterable) or not (several := list(several)):
        raise TypeError(f"{name} must be a path or a list of paths, not {sources!r}")
    files = {}
    for number, source in enumerate(several, 1):
        if not isinstance(source, str | os.PathLike):
            raise TypeError(f"{name} must hold paths, not {source!r}")
        if isinstance(source, str) and "\n" in source:
            files[Path(f"<text {number}>.f90").absolute()] = source.encode().decode("latin-1")
        elif os.path.isfile(source):
            files[Path(os.path.abspath(source))] = read_source(Path(source))
        else:
            raise FileNotFoundError(f"{name} names {os.fspath(source)!r}, which is not a file")
    return files


def is_source(candidate: Any) -> bool:
    """Whether this is Fortran, rather than a loss's name or a function."""
    if isinstance(candidate, str):
        return "." in candidate or "\n" in candidate
    return isinstance(candidate, os.PathLike | list | tuple)


def as_words(words: str | Iterable[Any]) -> list[str]:
    """Return command-line words, given as a list or as they would be typed."""
    if isinstance(words, os.PathLike):
        return [os.fspath(words)]
    return shlex.split(words) if isinstance(words, str) else [os.fspath(word) for word in words]


def as_identifier(name: Any, argument: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(f"{argument} must be a Fortran name, not {name!r}")
    return name


def read_source(path: Path) -> str:
    """Latin-1 gives every byte back when written, whatever a comment's encoding."""
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).decode("latin-1").replace("\r\n", "\n")


def with_includes(path: Path, text: str, outer: tuple[Path, ...] = ()) -> str:
    """Return a file's text with its includes in place, and markers for the line numbers."""
    name = os.fsencode(path.name).decode("latin-1")
    lines = [f'# 1 "{name}"']
    for number, line in enumerate(text.split("\n"), 1):
        match = _INCLUDE.match(line)
        if match and (inner := (path.parent / match[1]).resolve()).is_file() and inner not in outer:
            lines.append(with_includes(inner, read_source(inner), (*outer, inner)))
            line = f'# {number + 1} "{name}"'
        lines.append(line)
    return "\n".join(lines) + "\n"


def originals(text: str) -> dict[str, str]:
    """Undo `with_includes`, but for the include lines: return each file's text by its name."""
    files: dict[str, list[str]] = {}
    for start, name, part in re.findall(r'(?ms)^# (\d+) "([^\n/]*)"\n(.*?)(?=^# \d+ "|\Z)', text):
        lines = files.setdefault(name, [])
        lines[int(start) - 1 :] = [""] * (int(start) - 1 - len(lines)) + part.split("\n")
    return {name: "\n".join(lines) for name, lines in files.items()}


def statements(name: str, text: str) -> Iterator[str]:
    """Yield a file's statements, each on one line, without comments or the contents of strings."""
    fixed = name.lower().endswith(_FIXED_FORM)
    if fixed:
        text = re.sub(r"(?m)^[cC*].*", "", text)
    text = _STRING_OR_COMMENT.sub(lambda match: "" if match[0][0] == "!" else '""', text)
    text = re.sub(r"\n\s*?^ {5}[^\s0]" if fixed else r"&\s*&?", "", text, flags=re.MULTILINE)
    return filter(None, (statement.strip() for statement in re.split(r"[\n;]", text)))


def modules_used(name: str, text: str) -> set[str]:
    return {match[1].lower() for line in statements(name, text) if (match := _USE.match(line))}


def modules_defined(name: str, text: str) -> set[str]:
    return {match[1].lower() for line in statements(name, text) if (match := _MODULE.match(line))}


def scopes(name: str, text: str) -> Iterator[tuple[str | None, str]]:
    """Yield each statement, after the module that it is in."""
    module = None
    for line in statements(name, text):
        if match := _MODULE.match(line):
            module = match[1]
        elif re.match(r"end\s*module\b", line, re.I):
            module = None
        yield module, line


def run_tool(
    command: list[str], folder: Path | None = None, environment: Mapping[str, str] | None = None
) -> str:
    """Return what a compiler or build tool printed, or raise a `BuildError` that holds it."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except FileNotFoundError as error:
        raise BuildError(f"this needs {command[0]}, which is not installed") from error
    if done.returncode:
        raise BuildError(f"{Path(command[0]).name} failed:\n{done.stdout.strip()}")
    return done.stdout
