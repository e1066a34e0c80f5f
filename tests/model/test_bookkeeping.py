"""The scheduler's books of recurrent states, without vLLM or torch. Blocks hold 4 tokens here."""

from dataclasses import dataclass

from overlays.models.qwen3_5_model.payload.core.request_state import RequestState
from overlays.models.qwen3_5_model.payload.core.state_cache import PrefixStateCache
from overlays.models.qwen3_5_model.payload.step import ZERO_SLOT

OWN = 1  # The request's slot. Those of the state cache begin at 10.


@dataclass
class Seq:
    length: int
    seq_id: int = 0

    def get_len(self):
        return self.length

    def get_token_ids(self):
        return list(range(self.length))


class Blocks:
    """A BlockView in which all prompts are alike: a prefix's hash is its length."""

    block_size, is_caching = 4, True

    def __init__(self, computed=()):
        self.computed = set(computed)

    def block_table(self, seq):
        return list(range(-(-seq.length // 4)))

    def prefix_hash(self, seq, position):
        return position

    def num_cached_tokens(self, seq, known):
        return 4 * min(set(range(known // 4, 1000)) - self.computed)

    def mark(self, blocks, *, computed):
        (self.computed.update if computed else self.computed.difference_update)(blocks)


def cache_of(*keys, spare=0):
    """The first key is the least recently used."""
    cache = PrefixStateCache(range(10, 10 + len(keys) + spare))
    for key in keys:
        cache.allocate(key)
    cache.begin_step()
    return cache


def held(cache, *keys):
    cache.begin_step()
    return [key for key in keys if cache.lookup(key) is not None]


def test_a_state_that_is_saved_again_is_the_last_to_be_evicted():
    cache = cache_of("a", "b")
    assert cache.allocate("a") is None
    cache.allocate("c")
    assert held(cache, *"abc") == ["a", "c"]


def test_a_state_in_use_is_spared_for_that_step_only():
    cache = cache_of("read", spare=1)
    slot = cache.lookup("read")
    cache.allocate("written")
    assert cache.lookup("written") is None
    assert cache.allocate("new") is None
    cache.begin_step()
    assert cache.allocate("new") == slot


def test_a_long_answer_evicts_only_its_own_earlier_states():
    cache = cache_of("another conversation", spare=2)
    request = RequestState([OWN], Blocks(), cache)
    request.prefill(Seq(3), 3)
    for length in range(4, 23):
        cache.begin_step()
        request.decode(Seq(length), [])
    assert held(cache, "another conversation", 12, 20) == ["another conversation", 20]


def test_a_prefill_saves_at_branch_points_and_where_it_is_interrupted():
    request, seq = RequestState([OWN], Blocks(), cache_of(spare=4)), Seq(16)
    request.skip_cached_prefix(seq, {2, 6})
    first, last = request.prefill(seq, 8), request.prefill(seq, 16)
    assert (first.src_slot, first.saves) == (ZERO_SLOT, [(4, 13), (8, 12), (8, OWN)])
    assert (last.src_slot, last.saves) == (OWN, [(16, OWN)])


def test_a_block_counts_as_computed_in_the_step_that_fills_it():
    blocks = Blocks()
    request = RequestState([OWN], blocks, cache_of())
    request.prefill(Seq(6), 6)
    assert (blocks.computed, request.written_blocks) == ({0}, [0, 1])
    request.decode(Seq(7), [])
    assert blocks.computed == {0}
    request.decode(Seq(8), [])
    assert blocks.computed == {0, 1}


def test_a_shared_prefix_is_saved_only_far_enough_from_the_state_that_was_hit():
    def saved_at(shared):
        request = RequestState([OWN], Blocks(range(shared // 4)), cache_of(40, spare=1))
        request.skip_cached_prefix(Seq(200), set())
        prefill = request.prefill(Seq(200), 200)
        assert (prefill.start, prefill.num_cached) == (40, shared)
        return [position for position, slot in prefill.saves if slot != OWN]

    assert (saved_at(100), saved_at(104)) == ([], [104])
