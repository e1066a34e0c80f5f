"""Sample with vLLM's own sampler, and verify drafts against its samples.

Each row is sampled as if the drafts before it were the sequence's own tokens, and its sample is
kept if they turn out to be. So every token that is kept comes from the model's own distribution.
"""

from __future__ import annotations

import copy
import itertools
import math
from array import array
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from vllm.model_executor.layers.logits_processor import _apply_logits_processors
from vllm.model_executor.layers.sampler import Sampler
from vllm.model_executor.sampling_metadata import SamplingMetadata
from vllm.sequence import Logprob, SequenceOutput
from vllm.utils import is_pin_memory_available

from ..core.output_processor import DraftRound, GroupOutput
from .input_batch import InputBatch, SeqRows
from .readback import Readback

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams
    from vllm.sequence import SequenceData, SequenceGroupMetadata


class DraftSampler:
    def __init__(self, device: torch.device) -> None:
        self._device, self._sampler = device, Sampler()
        self._sequences: list[tuple[int, ...]] = []
        self._metadata: Any = None

    def __call__(self, batch: InputBatch, logits: Any, found: Readback) -> list[GroupOutput]:
        outputs = [GroupOutput() for _ in batch.groups]
        drafted = [*found.drafts, *[[]] * (len(batch.seqs) - len(found.drafts))]
        if batch.step.is_greedy:
            results = _likeliest(batch, found.tokens)
        else:
            results = self._by_seq(batch, logits, drafted)
        for seq, own_drafts, own in zip(batch.seqs, drafted, results):
            output = outputs[seq.group]
            if own:
                output.samples += own[0].samples
                output.prompt_logprobs = own[0].prompt_logprobs
            if own_drafts:
                output.rounds[seq.seq_id] = _verify(own_drafts, [one.samples[0] for one in own])
        return outputs

    def _by_seq(self, batch: InputBatch, logits: Any, drafted: list[list[int]]) -> list[list[Any]]:
        """For each sequence, the sampler's result at each of its positions."""
        requests = [
            _sample_requests(batch.groups[seq.group], seq, own_drafts)
            for seq, own_drafts in zip(batch.seqs, drafted)
        ]
        results = iter(self._sample([one for own in requests for one in own], logits))
        return [[next(results) for _ in own] for own in requests]

    def _sample(self, requests: list[_SampleRequest], logits: Any) -> Any:
        if not requests:
            return []
        # While the same sequences decode, the last step's tensors on the device still hold.
        sequences = [(request.is_prompt, *request.seq_data) for request in requests]
        if sequences == self._sequences and not any(request.is_prompt for request in requests):
            self._metadata.reuse_sampling_tensors = True
        else:
            sizes, pinned = [request.query_len for request in requests], is_pin_memory_available()
            self._sequences = sequences
            self._metadata = SamplingMetadata.prepare(requests, sizes, sizes, self._device, pinned)
        for group, request in zip(self._metadata.seq_groups, requests):
            group.seq_data, group.sampling_params = request.seq_data, request.sampling_params
            if (seed := request.sampling_params.seed) is not None:
                group.generator = torch.Generator(self._device).manual_seed(seed)
        logits = _apply_logits_processors(logits, self._metadata)
        return self._sampler(logits, self._metadata).outputs


def _likeliest(batch: InputBatch, tokens: list[int]) -> list[list[Any]]:
    """What the sampler would give for a greedy step. It too reports an unwanted logprob as inf."""
    remaining = iter(tokens)
    return [
        [
            GroupOutput([SequenceOutput(seq.seq_id, token, {token: Logprob(math.inf)})])
            for token in itertools.islice(remaining, len(seq.logits_indices))
        ]
        for seq in batch.seqs
    ]


def _verify(drafts: list[int], samples: list[SequenceOutput]) -> DraftRound:
    if len(samples) == 1:
        return DraftRound(drafts, None)
    accepted = 0
    while accepted < len(drafts) and samples[accepted].output_token == drafts[accepted]:
        accepted += 1
    return DraftRound(drafts, samples[1 : 1 + accepted])


class _SampleRequest(NamedTuple):
    """What vLLM's sampler reads of a `SequenceGroupMetadata`, for one sequence at one position."""

    request_id: str
    is_prompt: bool
    do_sample: bool
    sampling_params: SamplingParams
    seq_data: dict[int, Any]
    query_len: int


def _sample_requests(
    group: SequenceGroupMetadata, seq: SeqRows, drafts: list[int]
) -> list[_SampleRequest]:
    data = group.seq_data[seq.seq_id]
    choice = 0 if group.is_prompt else group.state.seq_ids.index(seq.seq_id)

    def after(num_drafts: int, size: int) -> _SampleRequest:
        params = _seeded(group.sampling_params, choice, data.get_output_len() + num_drafts)
        own = {seq.seq_id: _DataWithDrafts(data, drafts[:num_drafts]) if num_drafts else data}
        return _SampleRequest(group.request_id, group.is_prompt, group.do_sample, params, own, size)

    if group.is_prompt:
        return [after(0, len(seq.rows))] if seq.logits_indices else []
    return [after(num_drafts, 1) for num_drafts in range(len(seq.logits_indices))]


def _seeded(params: SamplingParams, choice: int, position: int) -> SamplingParams:
    """Each token has a seed of its own, so neither drafts nor a preemption change an answer."""
    if params.seed is not None:
        params = copy.copy(params)
        params.seed = hash((params.seed, choice, position)) % 2**63
    return params


class _DataWithDrafts:
    """A `SequenceData` with drafts appended, for penalties, `min_tokens` and logits processors."""

    def __init__(self, data: SequenceData, drafts: list[int]) -> None:
        self.prompt_token_ids = data.prompt_token_ids
        self.prompt_token_ids_array = data.prompt_token_ids_array
        output = data.output_token_ids_array
        self.output_token_ids_array = output + array(output.typecode, drafts)

    @property
    def output_token_ids(self) -> tuple[int, ...]:
        return tuple(self.output_token_ids_array)
