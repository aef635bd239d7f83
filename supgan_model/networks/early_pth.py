"""The `.pth` files of PyTorch before 1.6, as most ESRGANs are. PyTorch 2.16 reads them only by running their code.

Such a file is five pickles, of which the fourth is the content and the fifth lists its storages, and then each
storage's length and bytes.
"""

import os
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC = 0x1950A86A20F9469CFC6C


def _view(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object) -> Tensor:
    return storage.as_strided(size, stride, offset)  # which refuses to reach beyond the storage


_ALLOWED: dict[str, object] = {
    "collections.OrderedDict": OrderedDict,
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _Unpickler(pickle.Unpickler):
    """Builds plain values and tensors, and refuses all else. The tensors are empty until `storages` are filled."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}
        self.room = os.fstat(file.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        # New functions each time, since a pickle can set the attributes of what it is given.
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _view(*arguments)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return _ALLOWED[f"{module}.{name}"]

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, _, count, part = reference
        if part is not None:
            raise pickle.UnpicklingError("a view of a storage, as before PyTorch 0.4")
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if self.room < 0:
                raise pickle.UnpicklingError("the tensors are larger than the file")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        return self.storages[key]


def read_early_pth(path: str | Path) -> Any:
    with open(path, "rb") as file:
        magic, _, _ = (_Unpickler(file).load() for _ in range(3))
        if magic != _MAGIC:
            raise pickle.UnpicklingError("not a file of PyTorch's")
        reader = _Unpickler(file)
        content, keys = reader.load(), _Unpickler(file).load()
        if sorted(keys) != sorted(reader.storages):
            raise pickle.UnpicklingError("a tensor is missing")
        for storage in map(reader.storages.__getitem__, keys):
            has_its_length = file.read(8) == len(storage).to_bytes(8, "little")
            if not has_its_length or file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
                raise pickle.UnpicklingError("a tensor is cut short")
    return content
