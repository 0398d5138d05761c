"""The fields of a protobuf message, for working on ONNX files where the onnx package is absent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

_VARINT, _BYTES = 0, 2  # wire types
_FIXED_SIZES = {1: 8, 5: 4}  # the others, with their bytes


def field(number: int, value: int | str | bytes) -> bytes:
    """Encode one field. A whole number may not be negative."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _BYTES) + _varint(len(content)) + content


def edited(message: bytes, path: Sequence[int], edit: Callable[[bytes], bytes | None]) -> bytes:
    """Replace each nested message at a path of field numbers by what `edit` makes of it. None removes it."""
    parts = []
    for number, encoded, content in _fields(message):
        if number != path[0]:
            parts.append(encoded)
        elif (changed := edited(content, path[1:], edit) if path[1:] else edit(content)) is not None:
            parts.append(field(number, changed))
    return b"".join(parts)


def without_first(message: bytes) -> bytes:
    """Drop a message's first field."""
    _, encoded, _ = next(_fields(message))
    return message[len(encoded) :]


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each field's number, its whole encoding, and its content."""
    end = 0
    while end < len(message):
        start = end
        key, content_start = _read_varint(message, start)
        if key & 7 == _VARINT:
            _, end = _read_varint(message, content_start)
        elif key & 7 == _BYTES:
            size, content_start = _read_varint(message, content_start)
            end = content_start + size
        else:
            end = content_start + _FIXED_SIZES[key & 7]
        yield key >> 3, message[start:end], message[content_start:end]


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    """Return the number that starts here, and where it ends."""
    number = shift = 0
    while True:
        byte = message[at]
        number |= (byte & 0x7F) << shift
        shift += 7
        at += 1
        if byte < 0x80:
            return number, at
