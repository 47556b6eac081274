"""Finds a user's type in their source, and writes the Fortran that reaches its components."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from string import Template

from athena_py.parity._sources import scopes, statements

_TYPE = re.compile(r"type\b(?!\s*(?:\(|is\b))\s*(?:(.*)::)?\s*(\w+)$", re.I)
_PARENT = re.compile(r"extends\s*\(\s*(\w+)", re.I)
_DECLARATION = re.compile(
    r"(real|double\s*precision|integer|logical)\s*(?:\(\)|\*\s*\d+)?(?:.*::)?(.*)", re.I
)
_COSTLY = re.compile(r"\b(log|exp|sqrt|a?(sin|cos|tan)h?|erfc?|(log_)?gamma)\s*\(")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


@dataclass(frozen=True)
class Component:
    name: str
    kind: type  # float, int or bool
    is_array: bool
    has_default: bool


@dataclass(frozen=True)
class _Definition:
    module: str | None
    parent: str | None
    body: list[str]
    evaluate: list[str]  # The procedure bound to that name, if there is one


@dataclass(frozen=True)
class UserType:
    name: str
    module: str
    components: list[Component]  # Public, and real, integer or logical
    costly: bool  # As in traits_type


def find_type(files: dict[str, str], library: dict[str, str], type_name: str) -> UserType:
    """Describe a type in `files`, whose ancestors may be in `library`."""
    own = dict(_definitions(files))
    known = dict(_definitions(library)) | own
    lineage = [type_name.lower()]
    while lineage[-1] in known and (parent := known[lineage[-1]].parent) not in (None, *lineage):
        lineage.append(str(parent))
    if lineage[0] not in own or not (module := own[lineage[0]].module):
        found = ", ".join(name for name, each in own.items() if each.module) or "none"
        raise ValueError(f"no module in the source defines a type {type_name}; its types: {found}")
    if "base_loss_type" not in lineage:
        raise TypeError(f"{type_name} must extend base_loss_type, from the module athena_py__loss")

    ancestors = lineage[: lineage.index("base_loss_type")]
    components = [*_components(known[name].body) for name in ancestors[::-1]]
    if any(re.search(r"%\s*epsilon\b", text, re.I) for text in files.values()):
        components.append(Component("epsilon", float, is_array=False, has_default=True))
    unique = list({each.name.lower(): each for each in components}.values())
    bound = (*known[ancestor].evaluate for ancestor in ancestors)
    return UserType(type_name, module, unique, _is_costly(files, next(bound, "evaluate")))


def _is_costly(files: dict[str, str], procedure: str) -> bool:
    """Whether the procedure, or one that it names, takes a logarithm or the like."""
    text = "\n".join(*statements(*item) for item in files.items()).lower()
    _, *parts = re.split(r"(?m)^(?!end).*\b(?:subroutine|function)\s+(\w+)", text)
    bodies, pending = dict(zip(parts[::2], parts[1::2], strict=True)), [procedure]
    while pending:
        body = re.split(r"(?m)^end\s*(?:subroutine|function|$)", bodies.pop(pending.pop(), ""))[0]
        if _COSTLY.search(body):
            return True
        pending += re.findall(r"\w+", body)
    return False


def _definitions(files: dict[str, str]) -> Iterator[tuple[str, _Definition]]:
    for name, text in files.items():
        lines = scopes(name, text)
        for module, line in lines:
            if match := _TYPE.match(line):
                parent = _PARENT.search(match[1] or "")
                inside = list(takewhile(_goes_on, (statement for _, statement in lines)))
                body = list(takewhile(lambda statement: statement.lower() != "contains", inside))
                evaluate = re.findall(r"\bevaluate\b(?:\s*=>\s*(\w+))?", " ".join(inside).lower())
                bound = [name or "evaluate" for name in evaluate]
                yield (
                    match[2].lower(),
                    _Definition(module, parent and parent[1].lower(), body, bound),
                )


def _goes_on(statement: str) -> bool:
    return not re.match(r"end\s*type\b", statement, re.I)


def _components(body: list[str]) -> Iterator[Component]:
    hidden = any(line.lower() == "private" for line in body)
    for line in body:
        # What brackets hold does not matter here, and may have commas.
        while (shorter := _BRACKETS.sub("{}", line)) != line:
            line = shorter
        line = line.replace("{}", "()")
        attributes = set(re.findall(r"\w+", line.rpartition("::")[0].lower()))
        if attributes & {"allocatable", "pointer"}:
            raise TypeError(f"nothing could set the allocatable or pointer component in {line!r}")
        if not (match := _DECLARATION.match(line)):
            continue
        kind = {"integer": int, "logical": bool}.get(match[1].lower(), float)
        for name, bounds, default in re.findall(r"(?:^|,)\s*(\w+)\s*(\(\))?\s*(=)?", match[2]):
            if "public" in attributes or not (hidden or "private" in attributes):
                yield Component(
                    name, kind, bool(bounds) or "dimension" in attributes, bool(default)
                )
            elif not default:
                raise TypeError(f"the component {name} must be public, or have a default")


def bindings(template: str, user_type: UserType) -> str:
    """Fill in user_loss.F90.in."""
    getters, setters = [], []
    for each in user_type.components:
        field = f"loss%{each.name}"
        values = f"merge(1, 0, {field})" if each.kind is bool else field
        getters.append(f"all = [real(real64) :: all, size([{field}]), {values}]")
        given = "parameters(k + 1)"
        if each.is_array:
            given = f"reshape(parameters(k + 1:k + size({field})), shape({field}))"
        setters.append(f"{field} = {given}{' /= 0' if each.kind is bool else ''}")
        setters.append(f"k = k + size([{field}])")
    return Template(template).substitute(
        module=user_type.module,
        type_name=user_type.name,
        getters="\n".join(getters),
        setters="\n".join(setters),
    )
