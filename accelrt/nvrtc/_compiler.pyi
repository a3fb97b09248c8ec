def supported_archs() -> list[int]: ...
def error_string(code: int) -> str: ...
def run(
    source: bytes,
    name: bytes,
    options: list[bytes],
    header_names: list[bytes],
    headers: list[bytes],
    expressions: list[bytes],
) -> tuple[bytes, bytes, bytes, str, dict[str, str]]: ...
