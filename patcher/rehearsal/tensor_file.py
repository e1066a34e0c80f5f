"""Save float32 arrays as safetensors of any dtype. `safetensors.numpy` has no bfloat16."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from safetensors import TensorSpec, serialize

Dtype = Literal["float32", "float16", "bfloat16"]


def write_tensors(path: Path, tensors: Mapping[str, NDArray[np.float32]], dtype: Dtype) -> None:
    arrays = {name: _cast(values, dtype) for name, values in tensors.items()}
    specs = {
        name: TensorSpec(dtype=dtype, shape=it.shape, data_ptr=it.ctypes.data, data_len=it.nbytes)
        for name, it in arrays.items()
    }
    path.write_bytes(serialize(specs, metadata={"format": "pt"}))


def _cast(values: NDArray[np.float32], dtype: Dtype) -> NDArray[np.generic]:
    if dtype == "bfloat16":  # A bfloat16 is the upper half of a float32.
        return (values.view(np.uint32) >> 16).astype(np.uint16, order="C")
    return np.ascontiguousarray(values, dtype)
