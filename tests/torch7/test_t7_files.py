import re
import struct

import numpy as np
import pytest
from helpers import REFERENCE
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from t7port import load_model, load_t7, save_t7
from t7port.errors import InputError, T7Error
from t7port.torch7.values import ELEMENT_TYPES, Function, Record, Table


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("t7") / "value.t7"


def loaded(path, data):
    path.write_bytes(data)
    return load_t7(path)


def ints(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def head(index, name):
    return ints(4, index, 3) + b"V 1" + ints(len(name)) + name.encode()


def tensor(index, shape, strides, offset, storage, long="q", kind="Cuda"):
    layout = struct.pack(f"<i{2 * len(shape) + 1}{long}", len(shape), *shape, *strides, offset)
    return head(index, f"torch.{kind}Tensor") + layout + storage


def six_floats(long="q"):
    return head(9, "torch.CudaStorage") + struct.pack(f"<{long}6f", 6, *range(6))


def same(a, b):
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
    if isinstance(a, Record):
        return a.class_name == b.class_name and same(a.fields, b.fields)
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    return len(a) == len(b) and all(map(same, a, b)) if isinstance(a, list) else a == b


tensors = arrays(st.sampled_from(list(ELEMENT_TYPES.values())), array_shapes(max_side=3))
values = st.recursive(
    st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False) | st.text(max_size=5) | tensors,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3)
        | st.dictionaries(st.text(max_size=3), inner, max_size=3)
        | st.builds(Record, st.just("my.Class"), inner)
    ),
    max_leaves=8,
)


@given(values)
def test_round_trip(path, value):
    save_t7(path, value)
    assert same(value, load_t7(path))


@given(values, st.data())
def test_any_truncation_is_our_error(path, value, data):
    save_t7(path, value)
    whole = path.read_bytes()
    with pytest.raises(T7Error, match="truncated"):
        loaded(path, whole[: data.draw(st.integers(0, len(whole) - 1))])


@pytest.mark.parametrize("name", ["tiny_cuda.t7", "tiny_ascii.t7"])
def test_any_changed_byte_gives_a_model_or_our_error(path, name):
    whole, random, refused = (REFERENCE / "models" / name).read_bytes(), np.random.default_rng(0), 0
    for _ in range(150):
        changed = bytearray(whole)
        changed[random.integers(6000)] = random.choice([0, 1, 4, 45, 57, 127, 255, random.integers(256)])
        path.write_bytes(changed)
        try:
            load_model(path)
        except InputError as error:
            assert str(error).startswith(str(path))
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize("long", ["q", "i"], ids=["linux", "windows"])
def test_shared_and_strided_storage(path, long):
    one, two = (struct.pack("<id", 1, key) for key in (1, 2))
    first, second = tensor(2, (3, 2), (1, 3), 1, six_floats(long), long), tensor(3, (2,), (2,), 2, ints(4, 9), long)
    transposed, odd = loaded(path, ints(3, 1, 2) + one + first + two + second)
    assert transposed.tolist() == [[0, 3], [1, 4], [2, 5]] and odd.tolist() == [1, 3]
    assert odd.dtype == np.float32 and np.shares_memory(transposed, odd)


def test_recursive_tables_and_inert_functions(path):
    table = Table(run=Function(b"\x1bLJ os.exit()", [1]))
    table[table] = table
    save_t7(path, table)
    back = load_t7(path)
    assert back[back] is back and back["run"].bytecode == b"\x1bLJ os.exit()"


def test_ascii_with_windows_line_ends(path):
    text = (REFERENCE / "models/tiny_ascii.t7").read_bytes()
    assert same(loaded(path, text), loaded(path, text.replace(b"\n", b"\r\n")))


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (head(1, "torch.FloatStorage") + struct.pack("<q", 2**40 + 2**31 - 1), "size beyond reason"),
        (head(1, "torch.FloatStorage") + struct.pack("<q", 10**9), "truncated"),
        (tensor(1, (7,), (1,), 1, six_floats()), "size beyond reason"),
        (tensor(1, (2**62, 2), (2**62, 1), 1, six_floats()), "size beyond reason"),
        (b"".join(ints(3, i, 1, 5, 1) for i in range(5000)), "nesting beyond reason"),
        (b"hello, world", "not a Torch7 file"),
    ],
    ids=range(7),
)
def test_refusals(path, data, cause):
    with pytest.raises(T7Error, match=f"value.t7: .*{cause}"):
        loaded(path, data)


def test_class_versions_are_kept(path):
    save_t7(path, load_t7(REFERENCE / "models/tiny_double.t7"))
    ours, real = (
        re.findall(rb"V \d.{4}nn\.\w+", file.read_bytes(), re.DOTALL)
        for file in (path, REFERENCE / "models/tiny_double.t7")
    )
    assert ours == real and sum(name.startswith(b"V 2") for name in ours) == 3
