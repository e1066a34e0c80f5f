"""Fix what the engine returns for `best_of`, `prompt_logprobs` and beam search, on every route."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from vllm.sampling_params import RequestOutputKind as Kind

if TYPE_CHECKING:
    from vllm.engine.protocol import EngineClient
    from vllm.outputs import CompletionOutput, RequestOutput
    from vllm.sampling_params import BeamSearchParams, SamplingParams

    Results = AsyncGenerator[RequestOutput, None]

_IMPOSSIBLE = -9999.0  # OpenAI's value for minus infinity, which JSON lacks.


def fix_engine_outputs(client: EngineClient) -> None:
    generate = client.generate

    def fixed(prompt: Any, sampling_params: SamplingParams, *args: Any, **options: Any) -> Any:
        kept = _ask_for_all(sampling_params)
        if sampling_params.max_tokens == 1 and sampling_params.output_kind == Kind.CUMULATIVE:
            # Beam search reads the first result, which a chunk of the prompt would leave empty.
            sampling_params.output_kind = Kind.FINAL_ONLY
        results = generate(prompt, sampling_params, *args, **options)
        if kept is None and sampling_params.prompt_logprobs is None:
            return results
        return _fix_results(results, kept)

    client.generate = fixed
    if search := getattr(client, "beam_search", None):

        async def searched(
            prompt: Any, request_id: str, params: BeamSearchParams, *args: Any, **options: Any
        ) -> Results:
            tokenizer = await client.get_tokenizer(None)
            async for result in search(prompt, request_id, params, *args, **options):
                _finish_beams(result, tokenizer, params.ignore_eos)
                yield result

        client.beam_search = searched


def _ask_for_all(params: SamplingParams) -> int | None:
    """Ask for all `best_of` outputs, and return `n` if it is fewer: the engine would lose it."""
    kept: int | None = params._real_n
    params.best_of = params._real_n = None
    if kept in (None, params.n):
        return None
    params.logprobs = params.logprobs or 0  # With None, the sampler scores no token.
    return kept


async def _fix_results(results: Results, kept: int | None) -> Results:
    try:
        async for result in results:
            if kept is not None:
                result.outputs = sorted(result.outputs, key=_score, reverse=True)[:kept]
                for index, output in enumerate(result.outputs):
                    output.index = index
            for position in filter(None, result.prompt_logprobs or ()):
                for entry in position.values():
                    if not entry.logprob > _IMPOSSIBLE:
                        entry.logprob = _IMPOSSIBLE
            yield result
    finally:
        await results.aclose()


def _score(output: CompletionOutput) -> float:
    """OpenAI's measure: the log-probability for each token."""
    return float(output.cumulative_logprob or 0) / max(len(output.token_ids), 1)


def _finish_beams(result: RequestOutput, tokenizer: Any, ignore_eos: bool) -> None:
    """A beam comes with the prompt's tokens before its own, and with no reason for its end."""
    result.prompt = None
    for beam in result.outputs:
        if beam.finish_reason is None:
            beam.token_ids, beam.logprobs = beam.token_ids[len(result.prompt_token_ids) :], None
            has_ended = not ignore_eos and beam.token_ids[-1] == tokenizer.eos_token_id
            beam.finish_reason = "stop" if has_ended else "length"
            beam.text = tokenizer.decode(beam.token_ids, skip_special_tokens=True)
