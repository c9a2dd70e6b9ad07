"""Choosing the next token."""

import math

import numpy as np

from tilewright.errors import InputError
from tilewright.llm.llama import Floats

TEMPERATURE, TOP_P = 0.2, 0.9


class Sampler:
    """Draws from the likeliest tokens that together reach `top_p` of the probability."""

    def __init__(self, temperature: float, top_p: float, seed: int) -> None:
        if not 0 <= temperature < math.inf:
            raise InputError(f"the temperature is {temperature}; give 0 (greedy) or more")
        if not 0 < top_p <= 1:
            raise InputError(f"top-p is {top_p}; give more than 0, and at most 1")
        if seed < 0:
            raise InputError(f"the seed is {seed}; give 0 or more")
        self._temperature, self._top_p = temperature, top_p
        self._random = np.random.default_rng(seed)

    def choose(self, logits: Floats, likeliest: int) -> int:
        if not self._temperature:
            return likeliest
        order = np.argsort(-logits, kind="stable")
        below = logits[order].astype(np.float64) - logits[order[0]]
        with np.errstate(over="ignore"):
            running = np.cumsum(np.exp(below / self._temperature))
        last = np.searchsorted(running, self._top_p * running[-1])
        return int(order[np.searchsorted(running, self._random.random() * running[last])])


def surprise(logits: Floats, tokens: list[int]) -> float:
    """The sum of the tokens' negative log probabilities, each under its row of logits."""
    below = logits - logits.max(-1, keepdims=True)
    totals = np.exp(np.maximum(below, -60)).sum(-1, dtype=np.float64)
    return float((np.log(totals) - below[np.arange(len(tokens)), tokens]).sum())
