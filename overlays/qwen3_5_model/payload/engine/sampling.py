"""Sample with vLLM's own sampler, and check drafts against what it gives.

Each row is sampled as if the drafts before it were the sequence's own tokens. Its sample is kept
if they turn out to be. So every token that is kept comes from the model's own distribution.
"""

from __future__ import annotations

from array import array
from typing import Any, NamedTuple

import torch
from vllm.model_executor.layers.logits_processor import _apply_logits_processors
from vllm.model_executor.layers.sampler import Sampler
from vllm.model_executor.sampling_metadata import SamplingMetadata
from vllm.utils import is_pin_memory_available

from .agenda import Agenda, Entry
from .outputs import Outcome, Round


class Sampling:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._sampler = Sampler()
        self._generators: dict[str, torch.Generator] = {}  # Of the requests that have a seed.
        self._sequences: list[tuple[int, ...]] = []
        self._metadata: Any = None

    def forget(self, requests: list[str]) -> None:
        for request in requests:
            self._generators.pop(request, None)

    def __call__(self, agenda: Agenda, logits: Any, drafts: list[list[int]]) -> list[Outcome]:
        """`drafts` has a list for each of the first entries, which are the decodes."""
        outcomes = [Outcome() for _ in agenda.groups]
        draws = [
            _draws(
                agenda.groups[entry.request], entry, drafts[index] if index < len(drafts) else []
            )
            for index, entry in enumerate(agenda.entries)
        ]
        results = iter(self._sample([draw for own in draws for draw in own], logits))
        for index, entry in enumerate(agenda.entries):
            outcome, own = outcomes[entry.request], [next(results) for _ in draws[index]]
            if own:
                outcome.samples += own[0].samples
                outcome.prompt_logprobs = own[0].prompt_logprobs
            if index < len(drafts):
                samples = [result.samples[0] for result in own]
                outcome.rounds[entry.sequence] = _check(drafts[index], samples)
        return outcomes

    def _sample(self, draws: list[_Draw], logits: Any) -> Any:
        if not draws:
            return []
        metadata = self._describe(draws)
        return self._sampler(_apply_logits_processors(logits, metadata), metadata).outputs

    def _describe(self, draws: list[_Draw]) -> Any:
        """While the same sequences decode, what is on the device from the last step still holds."""
        sequences = [(draw.is_prompt, *draw.seq_data) for draw in draws]
        if sequences == self._sequences and not any(draw.is_prompt for draw in draws):
            self._metadata.reuse_sampling_tensors = True
            for index, group in enumerate(self._metadata.seq_groups):
                group.seq_data = draws[index].seq_data
        else:
            sizes, pinned = [draw.size for draw in draws], is_pin_memory_available()
            self._sequences = sequences
            self._metadata = SamplingMetadata.prepare(
                draws, sizes, sizes, self._device, pinned, self._generators
            )
        return self._metadata


def _check(drafts: list[int], samples: list[Any]) -> Round:
    if len(samples) == 1:
        return Round(drafts, None)
    accepted = 0
    while accepted < len(drafts) and samples[accepted].output_token == drafts[accepted]:
        accepted += 1
    return Round(drafts, samples[1 : 1 + accepted])


class _Draw(NamedTuple):
    """What the sampler needs of a request's metadata, for one sequence at one position."""

    request_id: str
    is_prompt: bool
    do_sample: bool
    sampling_params: Any
    seq_data: dict[int, Any]
    size: int


def _draws(group: Any, entry: Entry, drafts: list[int]) -> list[_Draw]:
    data = group.seq_data[entry.sequence]
    request = group.request_id, group.is_prompt, group.do_sample, group.sampling_params
    if group.is_prompt:
        return [_Draw(*request, {entry.sequence: data}, len(entry.rows))] if entry.scored else []
    return [
        _Draw(*request, {entry.sequence: _Supposed(data, drafts[:count]) if count else data}, 1)
        for count in range(len(entry.scored))
    ]


class _Supposed:
    """A sequence's data with drafts added, for penalties, `min_tokens` and logits processors."""

    def __init__(self, data: Any, drafts: list[int]) -> None:
        self.prompt_token_ids = data.prompt_token_ids
        self.prompt_token_ids_array = data.prompt_token_ids_array
        output = data.output_token_ids_array
        self.output_token_ids_array = output + array(output.typecode, drafts)

    @property
    def output_token_ids(self) -> tuple[int, ...]:
        return tuple(self.output_token_ids_array)
