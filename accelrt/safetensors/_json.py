"""JSON as strict as the format's own parser, which Python's is not."""

import json
import math
import re
from typing import Any, NoReturn

from accelrt.errors import FormatError

_NESTING_LIMIT = 127
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class Fields(dict[str, Any]):
    """An object in which a key is repeated. It has the last of each, and all of them in `pairs`."""

    pairs: list[tuple[str, Any]]


def pairs_of(fields: dict[str, Any]) -> Any:
    return fields.pairs if isinstance(fields, Fields) else fields.items()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    repeated = Fields(fields)
    repeated.pairs = pairs
    return repeated


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text[:30]} is not a number that JSON can hold")


def _real(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _refuse(text)


def _integer(text: str) -> int | float:
    return _real(text) if text == "-0" or len(text) > 20 else int(text)


def check_nesting(value: Any, depth: int) -> None:
    """`value` lies inside `depth` arrays and objects."""
    if isinstance(value, list | dict):
        if depth >= _NESTING_LIMIT:
            raise FormatError(f"its header is nested past the limit of {_NESTING_LIMIT} levels")
        for item in value if isinstance(value, list) else (item for _, item in pairs_of(value)):
            check_nesting(item, depth + 1)


def parse(header: bytearray) -> Any:
    try:
        text = header.decode()
        value = json.loads(
            text, object_pairs_hook=_object, parse_constant=_refuse, parse_float=_real, parse_int=_integer
        )
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()  # fails on half of a pair
    except RecursionError:
        raise FormatError(f"its header is nested past the limit of {_NESTING_LIMIT} levels") from None
    except UnicodeError as error:
        raise FormatError(f"its header is not valid UTF-8 ({error.args[-1]})") from None
    except ValueError as error:
        raise FormatError(f"its header is not valid JSON ({error})") from None
    return value
