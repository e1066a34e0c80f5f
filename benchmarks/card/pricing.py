"""What each recorded operation costs the host and the card."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from patcher.doctor.prices import GUESSES, Prices

from . import matmuls, memory, sheet
from .trace import Operation
from .work import Work, computing, moving

# The host must learn these results' shapes or values.
_WAITING = {"nonzero", "bincount", "masked_select", "_unique2", "unique_consecutive", "equal"}
_WAITING |= {"allclose", "repeat_interleave"}
_STREAMING = {"silu_and_mul", "rms_norm", "fused_add_rms_norm"}  # One pass along each row.
_NOTHING = Work(0, "")


class Cost(NamedTuple):
    host: Work
    card: Work = _NOTHING
    launches: int = 0
    waits: bool = False  # The host goes on only once the card has done this and all before it.
    is_collective: bool = False

    def delayed(self, us: float) -> "Cost":
        """With each launch taking that much longer, on both clocks."""
        host, card = (work.plus(us * self.launches) for work in (self.host, self.card))
        return self._replace(host=host, card=card)


class Card:
    """A card's prices: those that were measured on it, and the sheet's for the rest."""

    def __init__(self, measured: Mapping[str, float] | None = None, *, ipc: bool = True) -> None:
        self.prices, self.ipc = _with_pure_broadcasts(Prices(**(measured or {}))), ipc
        self._guesses = GUESSES.difference(measured or ())

    def is_guess(self, work: Work) -> bool:
        return work.is_guess or work.price in self._guesses

    def cost(self, operation: Operation) -> Cost:
        library, _, name = operation.name.rpartition(".")
        if library == "host":
            return self._on_host(name, operation)
        if library == "distributed" or name == "all_reduce":
            return self._collective(name, operation)
        if library == "ixformer":
            return Cost(self._price("vendor_launch_us"), self._vendors(name, operation), 1)
        return Cost(self._price("launch_us"), self._launched(operation), 1, name in _WAITING)

    def _price(self, name: str) -> Work:
        return Work(getattr(self.prices, name), name)

    def _launched(self, operation: Operation) -> Work:
        if kernel := sheet.COMPILED.get(operation.name):
            nbytes = sum(one.nbytes for one in operation.outputs)
            return Work(kernel.us + moving(nbytes, kernel.gb_s or math.inf), "compiled kernel")
        if operation.name in matmuls.NAMES:
            return matmuls.torch_matmul(operation, self.prices)
        return self._with_launch(memory.torch_operation(operation, self.prices))

    def _with_launch(self, work: Work) -> Work:
        """Graphs gained nothing on the card, so a launch takes it as long as it takes the host."""
        launch = self._price("launch_us")
        return max(launch, work)._replace(us=launch.us + work.us)

    def _on_host(self, name: str, operation: Operation) -> Cost:
        if name == "view":
            return Cost(self._price("view_us"))
        nbytes = sum(one.nbytes for one in operation.inputs)
        copying = Work(moving(nbytes, self.prices.host_copy_gb_s), "host_copy_gb_s")
        if name == "upload":
            [waits] = operation.numbers
            return Cost(self._price("launch_us"), self._with_launch(copying), 1, bool(waits))
        return Cost(self._price("launch_us"), copying, waits=True)

    def _vendors(self, name: str, operation: Operation) -> Work:
        if name == "linear":
            return matmuls.vendor_linear(operation, self.prices)
        if name == "vllm_single_query_cached_kv_attention":
            return self._paged_attention(operation)
        if name == "flash_attn_func":
            return self._flash_attention(operation)
        tensors = list(operation.inputs + operation.outputs)
        if name == "vllm_cache_ops_reshape_and_cache":  # Of the caches, it touches only the slots.
            nbytes = sum(one.nbytes for one in tensors[:2])
            work = Work(moving(nbytes, self.prices.index_select_gb_s), "index_select_gb_s", True)
            return self._with_launch(work)
        if name in ("vllm_rotary_embedding_neox", "fused_add_rms_norm"):  # Two, both in place.
            tensors = 2 * (tensors[1:3] if "rotary" in name else tensors[:2])
        rate = "elementwise_gb_s" if name in _STREAMING else "broadcast_gb_s"
        streaming = moving(sum(one.nbytes for one in tensors), getattr(self.prices, rate))
        return self._with_launch(Work(streaming, rate, is_guess=True))

    def _paged_attention(self, operation: Operation) -> Work:
        """Each head of each query keeps one multiprocessor busy. Only one query was timed."""
        lengths, heads = operation.numbers, operation.inputs[0].shape[1]
        tokens = max(*lengths, sum(lengths) * heads / sheet.MULTIPROCESSORS)
        us = sheet.PAGED_ATTENTION_US + tokens * self.prices.paged_attention_token_us
        return Work(us, "paged_attention_token_us", is_guess=len(lengths) > 1)

    def _flash_attention(self, operation: Operation) -> Work:
        batch, queries, heads, size = operation.inputs[0].shape
        keys, [is_causal] = operation.inputs[1].shape[1], operation.numbers
        scores = queries * keys - is_causal * min(queries, keys) ** 2 / 2
        flops = 4 * batch * heads * scores * size
        arithmetic = computing(flops, self.prices.flash_attention_tflops)
        # However few the queries, each head walks through all the keys.
        walking = Work(
            keys * self.prices.paged_attention_token_us, "paged_attention_token_us", True
        )
        return self._with_launch(max(Work(arithmetic, "flash_attention_tflops"), walking))

    def _collective(self, name: str, operation: Operation) -> Cost:
        prices, host = self.prices, self._price("vendor_launch_us")
        if name == "object":
            return Cost(self._price("broadcast_object_us"), is_collective=True)
        nbytes = operation.inputs[0].nbytes
        sending = moving(nbytes, prices.all_reduce_gb_s)
        rests_on = "all_reduce_us" if sending < prices.all_reduce_us else "all_reduce_gb_s"
        work = Work(prices.all_reduce_us + sending, rests_on, is_guess=name != "all_reduce")
        if name in ("gather", "all_gather"):
            work = Work(prices.gather_us + sending, "gather_us", is_guess=name != "gather")
        elif self.ipc and operation.name == "ixformer.all_reduce":
            shared = prices.all_reduce_ipc_us + moving(nbytes, prices.all_reduce_ipc_gb_s)
            if shared < work.us:
                return Cost(host, Work(shared, "all_reduce_ipc_us"), 1, is_collective=True)
        # Served rates show that the host gets nothing done during an all-reduce without IPC.
        return Cost(host, work, 1, waits=name == "all_reduce" and not self.ipc, is_collective=True)


def _with_pure_broadcasts(prices: Prices) -> Prices:
    """Two of the six passes that measure `broadcast_gb_s` are a plain exp_. Take those out."""
    whole = 6 / prices.broadcast_gb_s
    plain = min(2 / prices.elementwise_gb_s, whole / 3)
    return msgspec.structs.replace(prices, broadcast_gb_s=4 / (whole - plain))
