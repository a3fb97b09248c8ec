"""Read the declarations under include/abi."""

import re
import runpy
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ABI_FOLDER = ROOT / "include" / "abi"
LIBRARIES = runpy.run_path(str(ROOT / "accelrt/_core/libraries.py"))["LIBRARIES"]  # the package is not yet built
STATUS_TYPES = {name: entry.status_type for name, entry in LIBRARIES.items()}

_STATEMENT = re.compile(r"((?:[^;{}]|\{[^{}]*\})+);")
_ENUM = re.compile(r"(?:typedef )?enum \{(.*)\} ?(\w*)")
_RECORD = re.compile(r"typedef (struct|union) \{(.*)\} (\w+)")
_OPAQUE = re.compile(r"typedef struct (\w+) (\*?)(\w+)")
_FUNCTION = re.compile(r"(OPTIONAL )?([\w ]+[ *])(\w+)\((.*)\)")


def declared_name(declaration: str) -> str:
    """The name in `const float *a`, `char name[256]` or `void (*f)(void *)`."""
    match = re.search(r"\(\*(\w+)\)|(\w+)(?:\[\d*\])?$", declaration)
    if match is None:
        raise ValueError(f"no name in {declaration!r}")
    return match[1] or match[2]


@dataclass
class Enum:
    name: str  # empty for loose constants
    members: dict[str, int]


@dataclass
class Record:
    keyword: str
    name: str
    fields: list[str]


@dataclass
class Opaque:
    name: str
    tag: str
    is_pointer: bool


@dataclass
class Alias:
    name: str
    declaration: str


@dataclass
class Function:
    name: str
    result: str
    parameters: list[str]
    optional: bool

    @property
    def arguments(self) -> str:
        return ", ".join(map(declared_name, self.parameters))


@dataclass
class Library:
    name: str
    types: list[Enum | Record | Opaque | Alias] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)

    @property
    def enums(self) -> list[Enum]:
        return [item for item in self.types if isinstance(item, Enum)]


def _items(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip() not in ("", "void")]


def read_library(name: str) -> Library:
    source = (ABI_FOLDER / f"{name}.h").read_text(encoding="utf-8")
    source = re.sub(r"/\*.*?\*/|^#[^\n]*", "", source, flags=re.S | re.M)
    library = Library(name)
    for raw_statement in _STATEMENT.findall(source):
        statement = " ".join(raw_statement.split())
        if match := _ENUM.fullmatch(statement):
            pairs = (member.split(" = ") for member in _items(match[1], ","))
            library.types.append(Enum(match[2], {key: int(value, 0) for key, value in pairs}))
        elif match := _RECORD.fullmatch(statement):
            library.types.append(Record(match[1], match[3], _items(match[2], ";")))
        elif match := _OPAQUE.fullmatch(statement):
            library.types.append(Opaque(match[3], match[1], bool(match[2])))
        elif statement.startswith("typedef "):
            declaration = statement.removeprefix("typedef ")
            library.types.append(Alias(declared_name(declaration), declaration))
        elif match := _FUNCTION.fullmatch(statement):
            parameters = _items(match[4], ",")
            library.functions.append(Function(match[3], match[2].strip(), parameters, bool(match[1])))
        else:
            raise ValueError(f"include/abi/{name}.h: cannot read {statement!r}")
    return library


def read_libraries() -> list[Library]:
    return [read_library(name) for name in LIBRARIES]
