import pytest

from patcher.client.wire import TokenLogprob, TopLogprob
from patcher.speculation.agreement import Generation, compare


def speech(text, **top):
    """A token for each letter. The last has these top, behind its own -1."""
    listed = [TopLogprob(text[-1], -1), *(TopLogprob(*rival) for rival in top.items())]
    return Generation(
        text,
        [*(TokenLogprob(letter, -1) for letter in text[:-1]), TokenLogprob(text[-1], -1, listed)],
    )


@pytest.mark.parametrize(
    ("baseline", "other", "penalty", "verdict"),
    [
        (speech("abc", d=-1.25), speech("abc"), 0, "same"),
        (speech("abc", d=-1.25), speech("abdzz"), 0, "near tie"),
        (speech("abc", d=-1.2501), speech("abd"), 0, "differs"),
        (speech("abc", d=-1.1, e=-4), speech("abz"), 0, "differs"),
        (speech("abc"), speech("abd"), 0, "differs"),
        (speech("abc"), speech("ab"), 0, "differs"),
        (speech("abc"), Generation("abcc", speech("abc").tokens), 0, "differs"),
        (speech("abc"), Generation("abc"), 0, "same"),
        # The log-probabilities leave out the penalty, which levels the two.
        (speech("aba", d=-2.5), speech("abd"), 1.5, "near tie"),
        (speech("abc", d=-2.5), speech("abd"), 1.5, "differs"),
    ],
)
def test_only_a_near_tie_excuses_a_difference(baseline, other, penalty, verdict):
    assert compare(baseline, other, 0.25, penalty).verdict == verdict
