"""Write the safetensors format. Its own library needs torch for bfloat16."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Dtype = Literal["float32", "float16", "bfloat16"]
_CODES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


def write_tensors(path: Path, tensors: Mapping[str, NDArray[np.float32]], dtype: Dtype) -> None:
    stored = {name: _encoded(values, dtype) for name, values in tensors.items()}
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, data in stored.items():
        start, end = end, end + len(data)
        shape = tensors[name].shape
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as stream:
        stream.writelines((len(text).to_bytes(8, "little"), text, *stored.values()))


def _encoded(values: NDArray[np.float32], dtype: Dtype) -> bytes:
    if dtype == "bfloat16":  # The upper half of a float32.
        return values.astype("<f4", copy=False).view("<u2")[..., 1::2].tobytes()
    return values.astype(np.dtype(dtype).newbyteorder("<"), copy=False).tobytes()
