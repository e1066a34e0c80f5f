"""The card's time for an operation, and the price that it rests on."""

from typing import NamedTuple


class Work(NamedTuple):
    us: float
    price: str  # A field of `Prices`, or else a few words.
    is_guess: bool = False  # Whether nobody timed this use of the price.

    def plus(self, us: float) -> "Work":
        return self._replace(us=self.us + us)


def moving(nbytes: float, gb_s: float) -> float:
    return nbytes / gb_s / 1e3


def computing(flops: float, tflops: float) -> float:
    return flops / tflops / 1e6
