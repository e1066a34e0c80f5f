"""Sample with vLLM's own sampler, and check drafts against what it gives.

Each row is sampled as if the drafts before it were the sequence's own tokens. Its sample is kept
if they turn out to be. So every token that is kept comes from the model's own distribution.
"""

from __future__ import annotations

import copy
from array import array
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from vllm.model_executor.layers.logits_processor import _apply_logits_processors
from vllm.model_executor.layers.sampler import Sampler
from vllm.model_executor.sampling_metadata import SamplingMetadata
from vllm.utils import is_pin_memory_available

from .agenda import Agenda, Entry
from .outputs import Outcome, Round

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams
    from vllm.sequence import SequenceData, SequenceGroupMetadata, SequenceOutput


class Sampling:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._sampler = Sampler()
        self._sequences: list[tuple[int, ...]] = []
        self._metadata: Any = None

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
        else:
            sizes, pinned = [draw.size for draw in draws], is_pin_memory_available()
            self._sequences = sequences
            self._metadata = SamplingMetadata.prepare(draws, sizes, sizes, self._device, pinned)
        for index, group in enumerate(self._metadata.seq_groups):
            draw = draws[index]
            group.seq_data, group.sampling_params = draw.seq_data, draw.sampling_params
            if (seed := draw.sampling_params.seed) is not None:
                group.generator = torch.Generator(self._device).manual_seed(seed)
        return self._metadata


def _check(drafts: list[int], samples: list[SequenceOutput]) -> Round:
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
    sampling_params: SamplingParams
    seq_data: dict[int, Any]
    size: int


def _draws(group: SequenceGroupMetadata, entry: Entry, drafts: list[int]) -> list[_Draw]:
    data = group.seq_data[entry.sequence]
    choice = 0 if group.is_prompt else group.state.choices.index(entry.sequence)

    def draw(ahead: int, size: int) -> _Draw:
        params = _seeded(group.sampling_params, choice, data.get_output_len() + ahead)
        seq_data = {entry.sequence: _Supposed(data, drafts[:ahead]) if ahead else data}
        return _Draw(group.request_id, group.is_prompt, group.do_sample, params, seq_data, size)

    if group.is_prompt:
        return [draw(0, len(entry.rows))] if entry.scored else []
    return [draw(ahead, 1) for ahead in range(len(entry.scored))]


def _seeded(params: SamplingParams, choice: int, position: int) -> SamplingParams:
    """Each token has a seed of its own, so neither drafts nor a preemption change an answer."""
    if params.seed is not None:
        params = copy.copy(params)
        params.seed = hash((params.seed, choice, position)) % 2**63
    return params


class _Supposed:
    """A sequence's data with drafts added, for penalties, `min_tokens` and logits processors."""

    def __init__(self, data: SequenceData, drafts: list[int]) -> None:
        self.prompt_token_ids = data.prompt_token_ids
        self.prompt_token_ids_array = data.prompt_token_ids_array
        output = data.output_token_ids_array
        self.output_token_ids_array = output + array(output.typecode, drafts)

    @property
    def output_token_ids(self) -> tuple[int, ...]:
        return tuple(self.output_token_ids_array)
