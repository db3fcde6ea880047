"""Dataclasses as JSON, checked against their annotations when they are read.

Field names are the stored format. A new field needs a default, so that older files still open; a stored field that a
release does not know is passed over.
"""

import base64
import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Collection
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

_LISTED_NUMBERS = 9
_hints: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def to_plain(value: Any, archive: zipfile.ZipFile | None = None, *, omit: Collection[str] = ()) -> Any:
    """What `json.dumps` takes. Large arrays go to the archive or, without one, into base64."""
    if is_dataclass(value):
        hints = _hints(type(value))
        parts = {field.name: getattr(value, field.name) for field in fields(value) if field.name not in omit}
        return {
            name: to_plain(part.tolist() if _stands_for_tuple(part, hints[name]) else part, archive)
            for name, part in parts.items()
        }
    if isinstance(value, np.ndarray):
        return _plain_array(value, archive)
    if isinstance(value, dict):
        return {key: to_plain(part, archive) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(part, archive) for part in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def from_plain(kind: Any, plain: Any, archive: zipfile.ZipFile | None = None, **given: Any) -> Any:
    """The reverse of `to_plain`, with the omitted fields given. It raises TypeError or ValueError on a misfit."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union):
        return None if plain is None else from_plain(next(p for p in parts if p is not NoneType), plain, archive)
    if kind is np.ndarray:
        return _array(_checked(plain, dict), archive)
    if isinstance(kind, type) and is_dataclass(kind):
        stored = {name: hint for name, hint in _hints(kind).items() if name in _checked(plain, dict)}
        return kind(**{name: from_plain(stored[name], plain[name], archive) for name in stored.keys() - given}, **given)
    if origin is dict:
        return {key: from_plain(parts[1], part, archive) for key, part in _checked(plain, dict).items()}
    if origin in (list, tuple):
        items = _checked(plain, list)
        kinds = parts if origin is tuple and ... not in parts else parts[:1] * len(items)
        return origin(from_plain(each, item, archive) for each, item in zip(kinds, items, strict=True))
    if kind is float:
        return math.nan if plain is None else float(_checked(plain, int | float))
    return _checked(plain, kind) if kind in (str, int, bool) else plain


def to_json(plain: Any) -> bytes:
    return json.dumps(plain, indent=1, allow_nan=False).encode()


def pack(value: Any) -> bytes:
    """An .npz file of the value's arrays, with a record.json that says how they fit together."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("record.json"), json.dumps(to_plain(value, archive)))
    return content.getvalue()


def unpack(kind: Any, content: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return from_plain(kind, json.loads(archive.read("record.json")), archive)


def unpack_one(kind: Any, path: Path, index: int) -> Any:
    """One item of a packed list, without reading the others' arrays."""
    with zipfile.ZipFile(path) as archive:
        return from_plain(kind, json.loads(archive.read("record.json"))[index], archive)


def _stands_for_tuple(value: Any, hint: Any) -> bool:
    return isinstance(value, np.ndarray) and np.ndarray not in (hint, *get_args(hint))


def _checked(plain: Any, kind: Any) -> Any:
    if not isinstance(plain, kind):
        raise TypeError(f"a {type(plain).__name__} stands where a {getattr(kind, '__name__', 'number')} belongs")
    return plain


def _plain_array(array: np.ndarray, archive: zipfile.ZipFile | None) -> dict[str, Any]:
    plain: dict[str, Any] = {"shape": list(array.shape), "dtype": array.dtype.name}
    if array.size <= _LISTED_NUMBERS and np.isfinite(array).all():
        return plain | {"values": array.ravel().tolist()}
    is_mask, content = array.dtype == bool, io.BytesIO()
    np.save(content, np.packbits(array) if is_mask else array, allow_pickle=False)
    if archive is None:
        return plain | {"base64": base64.b64encode(zlib.compress(content.getbuffer(), 1)).decode()}
    name = f"{len(archive.filelist)}.npy"
    # CT noise deflates slowly and by little.
    method = zipfile.ZIP_DEFLATED if is_mask or array.dtype.kind == "u" else zipfile.ZIP_STORED
    archive.writestr(zipfile.ZipInfo(name), content.getvalue(), method, 1)
    return plain | {"file": name}


def _array(plain: dict[str, Any], archive: zipfile.ZipFile | None) -> np.ndarray:
    shape, dtype = plain["shape"], np.dtype(plain["dtype"])
    if "values" in plain:
        return np.array(plain["values"], dtype).reshape(shape)
    content = archive.read(plain["file"]) if archive else zlib.decompress(base64.b64decode(plain["base64"]))
    stored = np.load(io.BytesIO(content), allow_pickle=False)
    return (np.unpackbits(stored)[: math.prod(shape)].view(bool) if dtype.kind == "b" else stored).reshape(shape)
