"""What a matmul takes: the longest of its arithmetic, its reading and its walk along the inputs."""

import math
from typing import NamedTuple

from patcher.doctor.prices import Prices

from . import sheet
from .trace import Operand, Operation
from .work import Work, computing, moving

NAMES = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "dot"}
_FEW = 128  # Up to so many rows or outputs, reading the larger operand sets the pace.
_TIMED_FEW = 64  # The fewest rows above one that anybody timed.


class _Shape(NamedTuple):
    batch: int
    rows: int
    inputs: int
    outputs: int
    itemsize: int
    is_transposed: bool  # Whether the second operand lies in memory as [out, in].

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.rows * self.inputs * self.outputs

    @property
    def weights(self) -> int:
        """The elements of the larger operand."""
        return self.batch * self.inputs * max(self.rows, self.outputs)


def torch_matmul(operation: Operation, prices: Prices) -> Work:
    left, right = operation.inputs[-2:]
    *batch, rows, inputs = (1, *left.shape)
    outputs = right.shape[-1] if right.shape[1:] else 1
    is_transposed = outputs == 1 or right.strides[-2] == 1
    shape = _Shape(math.prod(batch), rows, inputs, outputs, left.itemsize, is_transposed)
    work = _matmul(shape, prices)
    # torch first copies an operand that BLAS can't read, and a bias into the result.
    copied = [one for one in (left, right) if not _suits_blas(one)]
    extra = sum(prices.launch_us + moving(2 * one.nbytes, prices.broadcast_gb_s) for one in copied)
    if len(operation.inputs) > 2:
        result = operation.outputs[0]
        extra += moving(result.nbytes, prices.elementwise_gb_s)
        if not operation.is_in_place:
            rate = prices.copy_gb_s / 2 if operation.inputs[0] == result else prices.broadcast_gb_s
            extra += prices.launch_us + moving(result.nbytes, rate)
    return work.plus(extra)


def vendor_linear(operation: Operation, prices: Prices) -> Work:
    x, weight, *bias = operation.inputs
    outputs, inputs = weight.shape
    rows = x.size // inputs
    if rows == 1 and not bias and outputs % 2 == 0 and inputs % 32 == 0:
        reading = moving(weight.nbytes, prices.vendor_linear_gb_s)
        return Work(max(sheet.VENDOR_LINEAR_US, reading), "vendor_linear_gb_s")
    return _matmul(_Shape(1, rows, inputs, outputs, x.itemsize, True), prices)


def _matmul(shape: _Shape, prices: Prices) -> Work:
    if 1 in (shape.rows, shape.outputs):
        return _one_row(shape, prices)
    batch, rows, inputs, outputs, itemsize, _ = shape
    nbytes = itemsize * batch * (rows * inputs + inputs * outputs + rows * outputs)
    limits = [
        _arithmetic(shape, prices),
        Work(moving(nbytes, prices.elementwise_gb_s), "elementwise_gb_s", is_guess=True),
        Work(inputs * prices.few_rows_input_us, "few_rows_input_us"),
    ]
    if min(rows, outputs) <= _FEW:
        reading = moving(shape.weights * itemsize, prices.few_rows_gb_s)
        limits.append(Work(reading, "few_rows_gb_s"))
    if itemsize == 2 and (rows % 2 or outputs % 2):
        # One row is an odd count too, and a few odd rows are taken to be no quicker.
        limits.append(_one_row(shape._replace(is_transposed=True), prices)._replace(is_guess=True))
    work = max(limits)
    return work._replace(us=max(sheet.MATMUL_US, prices.launch_us + work.us))


def _arithmetic(shape: _Shape, prices: Prices) -> Work:
    if shape.itemsize > 2:
        names, is_guess = ["matmul_fp32_tflops"], False
    elif shape.rows % 2:
        names, is_guess = ["matmul_odd_tflops"], shape.rows < _TIMED_FEW
    elif shape.inputs % 2 or shape.outputs % 2:
        names, is_guess = ["matmul_fp32_tflops"], True  # Unaligned, so without the matrix units.
    else:
        names = ["matmul_transposed_tflops" if shape.is_transposed else "matmul_tflops"]
        names, is_guess = names + ["matmul_batched_tflops"] * (shape.batch > 1), False
    return max(Work(computing(shape.flops, getattr(prices, one)), one, is_guess) for one in names)


def _one_row(shape: _Shape, prices: Prices) -> Work:
    # In fp32 the measured rate is twice as many bytes, so it is elements that count.
    reading = Work(moving(2 * shape.weights, prices.one_row_gb_s), "one_row_gb_s")
    name = "one_row_input_us" if shape.is_transposed else "few_rows_input_us"
    return max(reading, Work(sheet.MATMUL_US + shape.inputs * getattr(prices, name), name))


def _suits_blas(operand: Operand) -> bool:
    steps = zip(operand.shape[-2:], operand.strides[-2:], strict=True)
    return any(size == 1 or stride == 1 for size, stride in steps)
