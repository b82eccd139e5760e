"""The file format: an npz of arrays, with a JSON header that describes their tree structure."""

import json
import math
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import jax
import numpy as np
from numpy.lib import format as npy

from jaxnn.compiler import is_prng_key, unwrap_prng_key
from jaxnn.io.atomic_write import PathLike, open_atomically
from jaxnn.io.migrations import migrate_content
from jaxnn.io.pytrees import PyTree, is_module, wrap_static_fields
from jaxnn.io.records import (
    FormatError,
    Record,
    RecordClasses,
    create_instance,
    create_record,
    is_placeholder_class,
    map_records,
)

VERSION = 3
NO_CLASSES: RecordClasses = MappingProxyType({})
MAX_NAME_BYTES = 200  # leaves room for a suffix and ".npy" within the 255 bytes of a file name

# Each array with its name, by case-folded name, since some file systems are case-insensitive.
type Arrays = dict[str, tuple[str, np.ndarray]]
type HeaderEntry = Mapping[str, object] | bool | int | float | str | None  # a JSON value


def write_file(
    path: PathLike, kind: str, content: PyTree, classes: RecordClasses = NO_CLASSES
) -> None:
    """Store any pytree of arrays, numbers and strings. Instances of `classes` get pinned names."""
    arrays: Arrays = {}
    entry = _encode_node(content, kind, arrays, classes)
    header = {"format": "jaxnn", "version": VERSION, "kind": kind, "content": entry}
    arrays_by_name: dict[str, Any] = dict(arrays.values())
    with open_atomically(path) as file:
        np.savez(file, header=np.array(json.dumps(header)), **arrays_by_name)


def read_file(path: PathLike, classes: RecordClasses = NO_CLASSES) -> tuple[str, PyTree]:
    """A file's kind and its content in the current format, with the leaves in their order.

    A record regains its class if that is among `classes`.
    """
    with open(path, "rb") as file:
        try:
            read_array = _create_array_reader(zipfile.ZipFile(file))
            header = json.loads(str(read_array("header")))
            if header["format"] != "jaxnn":
                raise KeyError("format")
            if header["version"] <= VERSION:
                kind, stored = header["kind"], _decode_entry(header["content"], read_array)
                content = migrate_content(header["version"], kind, stored)
                return kind, map_records(partial(create_instance, classes=classes), content)
        except MemoryError as error:
            raise MemoryError(f"{path} does not fit in this machine's memory. {error}") from error
        except Exception as error:  # `zipfile` raises many exception types for a corrupt archive
            detail = f" {error}" if isinstance(error, FormatError) else ""
            raise FormatError(
                f"{path} is not a jaxnn file, or is truncated or corrupt.{detail}"
            ) from error
    raise FormatError(
        f"{path} has format version {header['version']}, from a newer jaxnn. "
        f"This release reads up to version {VERSION}: upgrade jaxnn."
    )


def _encode_node(
    node: PyTree, tree_path: str, arrays: Arrays, classes: RecordClasses
) -> HeaderEntry:
    """The header entry for `node`. Its arrays are added to `arrays`, named by their tree path."""

    def encode_child(key: object, item: PyTree) -> HeaderEntry:
        return _encode_node(item, f"{tree_path}.{key}", arrays, classes)

    if isinstance(node, jax.Array) and is_prng_key(node):
        data = _encode_node(unwrap_prng_key(node), tree_path, arrays, classes)
        return {"key": data, "generator": str(jax.random.key_impl(node))}
    if isinstance(node, jax.Array | np.ndarray | np.generic | complex):
        return _add_array(np.asarray(node), tree_path, arrays)
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if type(node) is dict:  # keep the insertion order, although JAX sorts the keys
        return {
            "dict": [[_encode_key(k, tree_path), encode_child(k, item)] for k, item in node.items()]
        }
    if jax.tree_util.all_leaves([node]):
        for base_type in dict, list, tuple:
            if isinstance(node, base_type):  # a subclass that is not registered as a pytree
                return _encode_node(base_type(node), tree_path, arrays, classes)
        raise TypeError(
            f"Cannot save {tree_path}, a {type(node).__name__}: leaves must be arrays, numbers "
            "or strings. Replace it with None."
        )
    if type(node) in (tuple, list):
        return {type(node).__name__: [encode_child(i, item) for i, item in enumerate(node)]}

    if is_module(node):
        node = wrap_static_fields(node, lambda module, leaf: callable(leaf))
    children, _ = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
    path_keys, items = [path[0] for path, _ in children], [item for _, item in children]
    if (keys := _find_mapping_keys(node, path_keys, items)) is not None:
        pairs = zip(keys, items, strict=True)
        entry = {"dict": [[_encode_key(k, tree_path), encode_child(k, item)] for k, item in pairs]}
        return entry if _is_sorted(keys) else {**entry, "ordered": True}
    fields = [jax.tree_util.keystr((path_key,), simple=True) for path_key in path_keys]
    record = create_record(node, classes) or Record(
        type(node).__name__, dict(zip(fields, items, strict=True)), _get_package_name(type(node))
    )
    return {
        "record": record.name,
        "package": record.package,
        "fields": [[field, encode_child(field, item)] for field, item in record.fields.items()],
    }


def _add_array(array: np.ndarray, tree_path: str, arrays: Arrays) -> dict[str, str]:
    """Add `array` under a name that is a valid file name on every system. Return its entry."""
    entry = {}
    if array.dtype.type.__module__ == "ml_dtypes":  # .npy lacks these dtypes, so store the bits
        entry, array = {"dtype": array.dtype.name}, array.view(f"u{array.itemsize}")
    if array.dtype.kind not in "biufcU":
        raise TypeError(f"Cannot save {tree_path}: the dtype {array.dtype} is not supported.")
    name = "".join(c if c.isprintable() and c not in '\\/:*?"<>|#' else "_" for c in tree_path)
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    if name.casefold() in arrays or name.endswith(".npy"):  # NumPy takes "a.npy" to mean "a"
        name += f"#{len(arrays)}"
    arrays[name.casefold()] = name, array
    return {"array": name, **entry}


def _find_mapping_keys(node: object, path_keys: list[Any], items: list[PyTree]) -> list[Any] | None:
    """The key of each of a pytree node's children, or None if it is not a mapping of them."""
    if hasattr(node, "keys") and all(
        isinstance(path_key, jax.tree_util.DictKey) for path_key in path_keys
    ):
        return [path_key.key for path_key in path_keys]
    if not isinstance(node, Mapping):
        return None
    keys_by_id = defaultdict(list)  # its class was registered without keys
    for key, item in node.items():
        keys_by_id[id(item)].append(key)
    keys = [keys_by_id[id(item)].pop(0) for item in items if keys_by_id[id(item)]]
    return keys if len(keys) == len(items) == len(node) else None


def _encode_key(key: object, tree_path: str) -> HeaderEntry:
    """A dict key as JSON. It loads as a built-in value that is equal to it, and has its hash."""
    if isinstance(key, tuple):
        return {"tuple": [_encode_key(part, tree_path) for part in key]}
    plain = key.item() if isinstance(key, np.generic) and key.dtype.kind in "biufU" else key
    if isinstance(plain, int | float | str | None) and json.loads(json.dumps(plain)) in {key}:
        return plain
    raise TypeError(
        f"Cannot save {tree_path}: its key {key!r}, of type {type(key).__name__}, would not load "
        "as an equal key. Use strings, numbers other than NaN, booleans, None, or tuples of these."
    )


def _is_sorted(keys: list[Any]) -> bool:
    try:
        return keys == sorted(keys)
    except TypeError:
        return False


def _get_package_name(cls: type) -> str:
    """The top-level package that defines `cls`, or an empty string for a placeholder class."""
    return "" if is_placeholder_class(cls) else cls.__module__.partition(".")[0]


def _create_array_reader(archive: zipfile.ZipFile) -> Callable[[str], np.ndarray]:
    """A function from a name to its array. Call it once for each, in the order of the header.

    Format 1 allows any character in a name. `zipfile` truncates a name at a NUL and, on Windows,
    replaces backslashes with slashes. Names that collide as a result are resolved by their order.
    """

    def normalize_name(name: str) -> str:
        return name.partition("\0")[0].replace("\\", "/")

    members = defaultdict(list)
    for member in archive.infolist():
        members[normalize_name(member.filename)].append(member)

    def read_array(name: str) -> np.ndarray:
        member = members[normalize_name(f"{name}.npy")].pop(0)
        with archive.open(member) as file:
            npy.read_magic(file)
            shape, _, dtype = npy.read_array_header_1_0(file)  # 2.0 is only for structured dtypes
            declared_bytes = math.prod(shape) * dtype.itemsize
            actual_bytes = member.file_size - file.tell()
            if declared_bytes != actual_bytes:  # NumPy would allocate that much before reading
                raise FormatError(
                    f"{name} declares {declared_bytes:,} bytes, but holds {actual_bytes:,}."
                )
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)

    return read_array


def _decode_entry(entry: Any, read_array: Callable[[str], np.ndarray]) -> PyTree:
    def decode_child(child: HeaderEntry) -> PyTree:
        return _decode_entry(child, read_array)

    match entry:
        case {"array": name, "dtype": dtype}:
            return read_array(name).view(dtype)
        case {"array": name}:
            return read_array(name)
        case {"key": data, "generator": generator}:
            return jax.random.wrap_key_data(decode_child(data), impl=generator)
        case {"dict": pairs}:
            mapping = OrderedDict if entry.get("ordered") else dict
            return mapping((decode_child(key), decode_child(item)) for key, item in pairs)
        case {"tuple": items}:
            return tuple(map(decode_child, items))
        case {"list": items}:
            return list(map(decode_child, items))
        case {"record": name, "fields": pairs}:
            return Record(
                name, {field: decode_child(item) for field, item in pairs}, entry.get("package")
            )
    return entry
