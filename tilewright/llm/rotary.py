"""The frequencies of rotary positions, under each scaling that the Llama family uses."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.errors import ModelError


def rotary(settings: Mapping[str, Any], head_size: int) -> tuple[tuple[float, ...], float]:
    """An architecture's `frequencies` and `rotary_gain`, from Hugging Face's `rope_parameters`."""
    kind = settings.get("rope_type") or settings.get("type") or "default"
    theta, pairs = float(settings["rope_theta"]), np.arange(head_size // 2)
    if not theta > 1:
        raise ValueError(f"rope_theta is {theta}")
    plain = theta ** (-2 * pairs / head_size)
    # Dynamic scaling begins only past the context that the model was trained on.
    if kind in ("default", "dynamic"):
        return tuple(plain.tolist()), 1.0
    if kind not in ("linear", "llama3", "yarn"):
        raise ModelError(
            f"its rotary positions are scaled by {kind!r:.40}; "
            "use a model whose scaling is linear, dynamic, llama3, yarn or none"
        )
    factor, gain = float(settings["factor"]), 1.0
    if kind == "linear":
        slowed = np.ones(len(pairs))
    elif kind == "llama3":
        turns = settings["original_max_position_embeddings"] * plain / math.tau
        limits = settings["low_freq_factor"], settings["high_freq_factor"]
        slowed = np.interp(turns, limits, (1, 0))
    else:
        slowed, gain = np.interp(pairs, _yarn_pairs(settings, head_size), (0, 1)), _gain(settings)
    return tuple((plain * (1 - slowed + slowed / factor)).tolist()), gain


def _yarn_pairs(settings: Mapping[str, Any], head_size: int) -> tuple[float, float]:
    """The last pair that keeps its speed, and the first that is slowed in full."""
    turns = settings["original_max_position_embeddings"] / math.tau
    first, last = (
        head_size / 2 * math.log(turns / (settings.get(name) or default), settings["rope_theta"])
        for name, default in (("beta_fast", 32), ("beta_slow", 1))
    )
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_size - 1)
    return first, max(last, first + 1e-3)


def _gain(settings: Mapping[str, Any]) -> float:
    if settings.get("attention_factor") is not None:
        return float(settings["attention_factor"])
    growth = 0.1 * math.log(max(settings["factor"], 1))
    above, below = settings.get("mscale"), settings.get("mscale_all_dim")
    return float((1 + growth * above) / (1 + growth * below) if above and below else 1 + growth)
