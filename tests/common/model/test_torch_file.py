"""A drafter's pytorch_model.bin, as torch.save writes it and as it may be damaged."""

import io
import json
import os
import subprocess
import sys
import zipfile

import pytest
import torch
from support.programs import program
from torch.utils.serialization import config as serialization_config

DTYPES = {
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float32: "F32",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.bool: "BOOL",
}
REFUSALS = ("DATA_LOSS", "UNIMPLEMENTED")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pytorch_model.bin"


@pytest.fixture
def read(path):
    """Gives the tensors of `content`, or of what is at `path`, or else the error."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program("list_drafter")], text=True, **pipes) as reader:

        def read(content=None):
            if content is not None:
                path.unlink(missing_ok=True)
                path.write_bytes(content)
            print(path.parent, file=reader.stdin, flush=True)
            return json.loads(reader.stdout.readline())

        yield read
    assert reader.returncode == 0


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def described(tensors):
    def content(tensor):
        return tensor.detach().view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor.data

    return {
        name: [DTYPES[tensor.dtype], list(tensor.shape), content(tensor).numpy().tobytes().hex()]
        for name, tensor in tensors.items()
    }


def rezipped(content, changes, compression=zipfile.ZIP_STORED):
    """With some entries replaced, or left out where the change is None."""
    result = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(result, "w", compression) as new,
    ):
        new.comment = b"a comment"
        for name in old.namelist():
            if (entry := changes.get(name.partition("/")[2], old.read(name))) is not None:
                new.writestr(name, entry)
    return result.getvalue()


def small():
    tensors = torch.nn.Linear(3, 2).half().state_dict()
    tensors["d2t"] = torch.arange(9)[4:]
    return tensors


def test_a_modules_state_dict_and_its_parameters(read, path):
    drafter = torch.nn.ModuleDict({"fc": torch.nn.Linear(24, 8), "norm": torch.nn.RMSNorm(8)})
    drafter.half()
    drafter.register_buffer("d2t", torch.randint(1 << 40, (70_000,)))
    drafter.register_buffer("t2d", torch.rand(300) < 0.5)
    drafter.fc.weight.is_initialised = True
    for tensors in (drafter.state_dict(), dict(drafter.named_parameters()), {}):
        torch.save(tensors, path)
        assert read() == described(tensors)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_views_of_one_storage(read, dtype):
    whole = (torch.randn(6, 4, 5) * 2).int().to(dtype)
    tensors = {
        "whole": whole,
        "tied": whole,
        "rows": whole[2:5],
        "last": whole[5, 3],
        "scalar": whole[1, 2, 3],
        "odd strides": whole[3:4, 1:2].permute(2, 0, 1),
        "empty": whole[6:].transpose(1, 2),
        "empty storage": torch.empty(3, 0, dtype=dtype),
        "naïve": whole[1].clone(),
    }
    assert read(saved(tensors)) == described(tensors)


def test_more_tensors_than_a_byte_can_number(read):
    tensors = {f"layers.{i}.weight": torch.randn(2) for i in range(1500)}
    tensors["tied"] = tensors["layers.1400.weight"]
    assert read(saved(tensors)) == described(tensors)


def test_sizes_and_offsets_past_four_gibibytes(read, path):
    large = torch.empty((1 << 32) + 64, dtype=torch.bool)
    with torch.serialization.skip_data():  # Leaves holes in the file.
        torch.save({"end": large[-4:], "after": torch.empty(2, dtype=torch.int32)}, path)
    storages = torch._C.PyTorchFileReader(str(path))
    with path.open("r+b") as file:
        file.seek(storages.get_record_offset("data/0") + len(large) - 4)
        file.write(b"\1\0\1\1")
        file.seek(storages.get_record_offset("data/1"))
        file.write(b"12345678")
    assert read() == {"end": ["BOOL", [4], "01000101"], "after": ["I32", [2], b"12345678".hex()]}


def test_an_archive_from_another_writer_with_no_byte_order(read):
    tensors = small()
    assert read(rezipped(saved(tensors), {"byteorder": None})) == described(tensors)


class Intruder:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_another_global_is_named_and_not_called(read, tmp_path):
    assert "uses posix.mkdir" in read(saved({"a": Intruder(tmp_path / "made")}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": torch.ones(2, 3).T}, "a: it is not contiguous"),
        ({"a": torch.ones(6)[::2]}, "a: it is not contiguous"),
        ({"a": torch.ones(1).expand(4)}, "a: it is not contiguous"),
        ({"a": torch.ones(2)._neg_view()}, "negated"),
        ({"a": torch.ones([1] * 17)}, "17 dimensions"),
        ({"a": torch.ones(2).double()}, "torch.DoubleStorage"),
        ({"a": torch.ones(2).to(torch.float8_e4m3fn)}, "_rebuild_tensor_v3"),
        ({"a": torch.ones(2).to_sparse()}, "_rebuild_sparse_tensor"),
        ({"model": {"a": torch.ones(2)}}, "model: it is not a tensor"),
        ({"step": -1}, "negative"),
        ({"step": 1 << 63}, "too large"),
        ({"rate": 0.1}, "opcode 0x47"),
        ({1: torch.ones(2)}, "not a string"),
        ({"a" * 1025: torch.ones(2)}, "string of 1025 bytes"),
        (torch.ones(2), "not of a dict"),
        (torch.nn.Linear(2, 2), "torch.nn.modules.linear.Linear"),
    ],
)
def test_what_is_not_a_plain_state_dict_is_refused_by_name(read, path, value, cause):
    error = read(saved(value))
    assert error.startswith(f"UNIMPLEMENTED: {path}: ") and cause in error


def test_other_forms_of_the_file_are_refused_by_name(read, monkeypatch):
    content = saved(small())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "byteorder", "big")
        big_endian = saved(small())
    for cause, other in {
        "big-endian": big_endian,
        "legacy format": saved(small(), _use_new_zipfile_serialization=False),
        "protocol 4": saved(small(), pickle_protocol=4),
        "data.pkl is compressed": rezipped(content, {}, zipfile.ZIP_DEFLATED),
        "the limit is 1048576": rezipped(content, {"data.pkl": bytes(2 << 20)}),
    }.items():
        error = read(other)
        assert error.startswith("UNIMPLEMENTED") and cause in error
    for cause, other in {
        "git lfs pull": b"version 1\noid sha256:0\n",
        "no data.pkl": rezipped(content, {"data.pkl": None}),
        "12 bytes of the storage of weight": rezipped(content, {"data/0": bytes(11)}),
        "storage of bias": rezipped(content, {"data/1": None}),
    }.items():
        error = read(other)
        assert error.startswith("DATA_LOSS") and cause in error


def test_a_view_must_lie_within_its_storage(read):
    content = saved({"a": torch.ones(9)[4:]})
    pickle = zipfile.ZipFile(io.BytesIO(content)).read("archive/data.pkl")
    for offset in (b"K\5", b"\x8a\x08" + (2**63 - 1).to_bytes(8, "little")):
        moved = pickle.replace(b"QK\4", b"Q" + offset)
        assert "within its storage" in read(rezipped(content, {"data.pkl": moved}))


def test_a_file_or_a_pickle_cut_at_any_length(read):
    content = saved(small())
    for size in range(len(content)):
        error = read(content[:size])
        assert error.startswith("DATA_LOSS") and "truncated" in error, size
    pickle = zipfile.ZipFile(io.BytesIO(content)).read("archive/data.pkl")
    for size in range(len(pickle)):
        assert "pickle is truncated" in read(rezipped(content, {"data.pkl": pickle[:size]})), size


def flips(content):
    for at in range(len(content)):
        for bit in range(8):
            yield content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]


def test_no_flipped_bit_changes_a_name_a_type_or_a_shape(read):
    def outline(listing):
        return {name: (dtype, shape, len(data)) for name, (dtype, shape, data) in listing.items()}

    expected = outline(described(small()))
    for damaged in flips(saved(small())):
        result = read(damaged)
        assert (
            result.startswith(REFUSALS) if isinstance(result, str) else outline(result) == expected
        )


def test_without_checksums_a_flipped_bit_is_refused_or_gives_tensors_that_can_be_read(read):
    tensors = small()
    with serialization_config.patch({"save.compute_crc32": False}):
        content = saved(tensors)
    assert read(content) == described(tensors)
    start, end = content.index(b"\x80\2c"), content.index(b"sb.") + 3
    results = [read(content[:start] + flip + content[end:]) for flip in flips(content[start:end])]
    errors = [result for result in results if isinstance(result, str)]
    assert all(error.startswith(REFUSALS) for error in errors)
    assert any("pickle is damaged" in error for error in errors)


@pytest.mark.parametrize(
    ("pickle", "cause"),
    [
        (b")" + b"\x85" * 1_000_000 + b".", "not of a dict"),
        (b")" + b"q\0h\0\x86" * 200_000 + b".", "not of a dict"),
        (b"}q\0X\1\0\0\0ah\0s.", "a: it is not a tensor"),
        (b"(" * 1_000_000 + b"}.", "damaged"),
        (b"}r\xff\xff\xff\xffj\xfe\xff\xff\xff.", "damaged"),
        (b"X\xff\xff\xff\xff.", "truncated"),
    ],
    ids=["deep", "doubling", "cycle", "marks", "far memo", "long string"],
)
def test_a_pickle_cannot_exhaust_the_stack_or_the_memory(read, pickle, cause):
    assert cause in read(rezipped(saved({}), {"data.pkl": pickle}))
