import enum
import io
import json
import os
import zipfile
from collections import OrderedDict, defaultdict, namedtuple
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnn import State
from jaxnn.io import npz_format

NON_PORTABLE_KEYS = [
    "a\\b",
    "a/b",
    "a_b",
    "A_B",
    "a\0b",
    "a\0c",
    "c",
    "c.npy",
    "c#7",
    "../up",
    'q:*?"<>|\n',
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.npz"


def write_and_read(path, tree, classes=npz_format.NO_CLASSES):
    npz_format.write_file(path, "params", tree, classes)
    return npz_format.read_file(path, classes)[1]


@contextmanager
def use_path_separator(separator):
    """All that `zipfile` does differently on Windows follows from os.sep."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sep", separator)
        yield


def write_version_1_file(path, content, arrays):
    header = {"format": "jaxnn", "version": 1, "kind": "params", "content": content}
    np.savez(path, header=json.dumps(header), **arrays)


def test_every_key_gets_a_portable_array_name(path):
    keys = [*NON_PORTABLE_KEYS, "\ud800", "é" * 70_000, "é" * 70_001, "", 0.5, ("layer", 0)]
    stored = {key: np.array(i) for i, key in enumerate(keys)}
    npz_format.write_file(path, "params", stored)
    with use_path_separator("\\"):
        assert list(npz_format.read_file(path)[1].items()) == list(stored.items())
    with np.load(path) as file:
        entries = json.loads(str(file["header"]))["content"]["dict"]
        names = [entry["array"] for _, entry in entries]
        assert [file[name] for name in names] == list(range(len(keys)))
    assert len({name.lower() for name in names}) == len(keys)
    assert not set("".join(names)) & set('\\/:*?"<>|\0\n')
    assert max(len(name.encode()) for name in names) < 250


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("writer", ["/", "\\"])
@pytest.mark.parametrize("reader", ["/", "\\"])
def test_version_1_loads_non_portable_keys_across_platforms(path, writer, reader):
    content = {"dict": [[key, {"array": f"params.{key}"}] for key in NON_PORTABLE_KEYS]}
    with use_path_separator(writer):
        write_version_1_file(
            path, content, {f"params.{key}": i for i, key in enumerate(NON_PORTABLE_KEYS)}
        )
    with use_path_separator(reader):
        assert npz_format.read_file(path)[1] == {key: i for i, key in enumerate(NON_PORTABLE_KEYS)}


@pytest.mark.parametrize(
    "dtype", [name for name in dir(jnp) if name.startswith(("bfloat", "float8", "float4", "int4"))]
)
def test_low_precision_dtypes_round_trip_bitwise(path, dtype):
    size = np.dtype(dtype).itemsize
    bit_patterns = np.arange(256**size, dtype=f"u{size}").view(dtype).reshape(16, -1).T
    stored = [bit_patterns, bit_patterns[0, 1], jnp.asarray(np.ones(3, dtype)), bit_patterns[:0]]
    for before, after in zip(map(np.asarray, stored), write_and_read(path, stored), strict=True):
        assert (after.dtype, after.shape) == (before.dtype, before.shape)
        assert after.tobytes() == before.tobytes()


@pytest.mark.parametrize(("count", "size"), [(10**12, "8,000,000,000,000"), (1, "8")])
def test_an_array_with_a_wrong_declared_size_is_reported_as_corrupt(path, count, size):
    write_version_1_file(path, {"array": "params"}, {})
    header = {"descr": "<f8", "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("params.npy", member.getvalue() + bytes(16))
    with pytest.raises(ValueError, match=rf"file\.npz.*corrupt.*declares {size} bytes.*holds 16"):
        npz_format.read_file(path)


def test_missing_record_fields_get_their_defaults(path):
    write_version_1_file(path, {"record": "State", "fields": [["params", 1], ["updates", 2]]}, {})
    loaded = npz_format.read_file(path, {"State": State})[1]
    assert (type(loaded), loaded) == (State, (1, 2, ()))
    for fields in {"updates": 2}, {"params": 1, "momentum": 2}:  # a user's class of that name
        write_version_1_file(path, {"record": "State", "fields": list(fields.items())}, {})
        assert npz_format.read_file(path, {"State": State})[1]._asdict() == fields


def test_a_class_of_the_same_name_from_another_package_loads_as_a_placeholder(path):
    classes = {"State": State}
    foreign = write_and_read(path, namedtuple("State", "params")(1), classes)
    assert foreign == write_and_read(path, foreign, classes) == (1,)
    assert type(write_and_read(path, State(1), classes)) is State


@jax.tree_util.register_pytree_node_class
class ReversedList(list):
    def tree_flatten(self):
        return self[::-1], None

    @classmethod
    def tree_unflatten(cls, _, items):
        return cls(items[::-1])


def make_containers(key):
    return {
        "z": OrderedDict(b=1, a=2),
        "y": defaultdict(int, b=3, a=4),
        "x": ReversedList([5, None, 6j]),
        "w": {("b", 1): 7, ("a", 10): 8, ("a", 9): 9},
        "v": OrderedDict({1: 10, "a": 11}),
        "t": jax.tree_util.Partial(jnp.add, 14),
        "u": {np.int64(10): 12, np.int64(9): 13},
    }


def make_equinox_module(key):
    eqx = pytest.importorskip("equinox")
    layers = [eqx.nn.MLP(2, 3, 3, 2, use_bias=False, key=key), eqx.nn.Identity()]
    return eqx.filter(eqx.nn.Sequential([*layers, eqx.nn.Linear(3, 1, key=key)]), eqx.is_array)


def make_linen_variables(key):
    flax = pytest.importorskip("flax")
    model = flax.linen.Sequential([flax.linen.Dense(2) for _ in range(2)])
    return flax.core.freeze(model.init(key, np.ones(2)) | {"empty": {}})


def make_nnx_state(key):
    nnx = pytest.importorskip("flax.nnx")
    rngs = nnx.Rngs(key)
    layers = [nnx.Linear(2, 2, rngs=rngs) for _ in range(11)]
    return nnx.state(nnx.Sequential(*layers, nnx.Dropout(0.5, rngs=rngs)))


@pytest.mark.parametrize(
    "make_tree", [make_containers, make_equinox_module, make_linen_variables, make_nnx_state]
)
def test_leaf_order_is_preserved_for_any_pytree(path, key, make_tree):
    tree = make_tree(key)
    loaded = write_and_read(path, tree, {"State": State})
    for copy in loaded, write_and_read(path, loaded, {"State": State}):
        for before, after in zip(jax.tree.leaves(tree), jax.tree.leaves(copy), strict=True):
            assert np.shape(before) == np.shape(after)
            assert np.all(before == after)
    assert jax.tree.structure(loaded) == jax.tree.structure(
        write_and_read(path, tree, {"State": State})
    )


def test_a_mapping_loads_as_a_dict(path, key):
    assert write_and_read(path, make_linen_variables(key))["params"]["layers_1"][
        "kernel"
    ].shape == (2, 2)


Width = enum.IntEnum("Width", "NARROW WIDE")
Activation = enum.StrEnum("Activation", "RELU TANH")
Split = enum.Enum("Split", "TRAIN TEST")


@jax.tree_util.register_pytree_node_class
class MappingWithoutKeyPaths(dict):
    def tree_flatten(self):
        return list(self.values())[::-1], list(self)[::-1]

    @classmethod
    def tree_unflatten(cls, keys, values):
        return cls(zip(keys[::-1], values[::-1], strict=True))


MAPPINGS = [dict, OrderedDict, lambda pairs: defaultdict(int, pairs), MappingWithoutKeyPaths]


@pytest.mark.parametrize("make_mapping", MAPPINGS)
@pytest.mark.parametrize(
    "keys",
    [
        np.array([2, 1]),
        np.array([2**63 + 1, 1], np.uint64),
        np.array([0.1, np.inf], np.float32),
        np.array(["b", "a"]),
        np.array([True, False]),
        [None],
        [(np.int8(1), None), (np.int8(0), None)],
        [namedtuple("Cell", "row column")(1, 2)],
        list(Width),
        list(Activation),
    ],
    ids=repr,
)
def test_original_keys_index_the_loaded_mapping(path, make_mapping, keys):
    stored = make_mapping([(key, 10 * index) for index, key in enumerate(keys)])
    loaded = write_and_read(path, stored)
    assert isinstance(loaded, dict)
    assert [loaded[key] for key in keys] == [stored[key] for key in keys]
    assert jax.tree.leaves(loaded) == jax.tree.leaves(stored)


@pytest.mark.parametrize("make_mapping", MAPPINGS)
@pytest.mark.parametrize(
    "key", [b"a", Split.TRAIN, 1j, np.nan, np.datetime64(1, "ns"), frozenset(), (1, b"a")], ids=repr
)
def test_a_key_that_cannot_round_trip_raises(path, make_mapping, key):
    with pytest.raises(TypeError, match=r"Cannot save params\.inner: its key"):
        npz_format.write_file(path, "params", {"inner": make_mapping([(key, 1)])})
    assert not path.exists()


def test_a_dict_that_was_stored_as_a_record_loads_with_its_keys(path):
    write_version_1_file(path, {"record": "dict", "fields": [["1", 10], ["2", 20]]}, {})
    assert npz_format.read_file(path)[1] == {1: 10, 2: 20}


def test_a_function_leaf_raises_with_its_path(path):
    with pytest.raises(TypeError, match=r"params\.mlp\.1, a function.*Replace it with None"):
        npz_format.write_file(path, "params", {"mlp": [np.ones(1), write_and_read]})
