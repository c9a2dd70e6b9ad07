"""A language model against its targets: `make bench-llm`, and `speed` in `make bench`.

    python -m benchmarks.language [speed] [perplexity] [cycles] [--model MODEL] [--text FILE]

The default model is fetched from Hugging Face. docs/language-models.md has the figures.
"""

import argparse
import math
import os
import re
import resource
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from unittest import mock

import numpy as np
from gguf import GGMLQuantizationType, quants
from scipy.special import log_softmax

from benchmarks.simulators import show
from tests.helpers.llama import forward, in_floats
from tilewright import llm
from tilewright.boards.target import choose_target
from tilewright.errors import ModelError
from tilewright.llm.checkpoint import MATRICES
from tilewright.llm.engine import Engine
from tilewright.llm.language_model import CONTEXT
from tilewright.llm.llama import Floats, Llama
from tilewright.llm.programs import Programs
from tilewright.llm.weights import locate, prepare, read_checkpoint
from tilewright.runtime.backend import Job, Profile
from tilewright.runtime.target import Target
from tilewright.sim.devices import SimulatedDevice, open_simulator

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain why the sky is blue."
MOST_COMPILE_SECONDS, MOST_BYTES, LEAST_TOKENS_A_SECOND = 60, 3e9, 2
SCORED, MOST_LOSS_AT_8 = 2000, 0.03
PROMPT, LEAST_UTILISATION = 128, 0.4
MOST_CYCLES = {
    "kv260-max": {4: 2_250_000, 8: 3_550_000},
    "transformer": {4: 12_700_000, 8: 20_100_000},
}


def speed(options: argparse.Namespace) -> list[bool]:
    """From an empty cache, but for the simulator's own build."""
    open_simulator("model", choose_target("transformer", None).config).close()
    met = []
    for bits in options.bits:
        print(f"Chat on `model` with {bits} bits, in CPU time")
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, TILEWRIGHT_CACHE=cache),
        ):
            for what in "the first token", "and again, from the cache":
                started = time.process_time()
                with llm.load(options.model, bits=bits) as model:
                    reply = model.chat(QUESTION, max_tokens=32, temperature=0)
                    next(reply)
                    first, began = time.process_time() - started, time.process_time()
                    rate = len(list(reply)) / (time.process_time() - began)
                most = MOST_COMPILE_SECONDS
                met.append(show(what, f"{first:.1f} s", f"under {most} s", first < most))
        least = LEAST_TOKENS_A_SECOND
        met.append(show("tokens a second", f"{rate:.1f}", f"{least} or more", rate >= least))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    limit = f"under {MOST_BYTES / 1e9:g} GB"
    return [*met, show("peak memory", f"{peak / 1e9:.2f} GB", limit, peak < MOST_BYTES)]


def as_q4_0(name: str, weights: Floats) -> Floats:
    """The layers as llama.cpp rounds them, with the head in Q8_0."""
    kind = GGMLQuantizationType["Q4_0" if name.startswith("layers") else "Q8_0"]
    return quants.dequantize(quants.quantize(weights, kind), kind)


def float_perplexity(model: Llama, tokens: list[int]) -> float:
    rows = zip(forward(model, tokens[:-1]), tokens[1:], strict=True)
    return math.exp(-np.mean([log_softmax(row)[token] for row, token in rows]))


def perplexity(options: argparse.Namespace) -> list[bool]:
    checkpoint, text = read_checkpoint(locate(options.model)), _text(options)
    tokens = [*checkpoint.vocabulary.start, *checkpoint.vocabulary.encode(text)]
    tokens = tokens[: min(SCORED, checkpoint.architecture.context)]
    exact = float_perplexity(in_floats(checkpoint), tokens)
    peer = float_perplexity(in_floats(checkpoint, as_q4_0), tokens)
    print(f"Perplexity on {len(tokens):,} tokens. In NumPy: {exact:.3f}, and with Q4_0 {peer:.3f}")
    met = []
    for bits in options.bits:
        with llm.load(options.model, bits=bits) as model:
            found = model.perplexity(text, max_tokens=len(tokens))
        most = peer if bits == 4 else exact * (1 + MOST_LOSS_AT_8)
        shown = f"{found:.3f} ({found / exact - 1:+.1%})"
        met.append(show(f"{bits} bits on `model`", shown, f"at most {most:.3f}", found <= most))
    return met


class Switch:
    """A simulator that is the untimed model, or the back end that measures, over one memory."""

    def __init__(self, backend: str, target: Target) -> None:
        self.config, self.measuring = target.config, False
        self._quick = open_simulator("model", target.config, timed=False)
        self._measured = open_simulator(backend, target.config, platform=target.platform)

    def execute(self, job: Job) -> Profile:
        return (self._measured if self.measuring else self._quick).execute(job)

    def close(self) -> None:
        self._measured.close()


def prompt_macs(model: Llama, count: int) -> int:
    """Only what a prompt needs: no padding, no scores under the mask, and the head once."""
    sizes = model.architecture
    dense = sum(getattr(layer, part).values.size for layer in model.layers for part in MATRICES)
    attention = sizes.layers * sizes.heads * sizes.head_size * count * (count + 1)
    return count * dense + attention + model.head.values.size


def cycles(options: argparse.Namespace) -> list[bool]:
    met = []
    for name, bits in ((name, bits) for name in options.on for bits in options.bits):
        print(f"{name} with {bits} bits, on `{options.backend}`")
        target = choose_target(name, None) if name == "transformer" else choose_target(None, name)
        weights, switch = prepare(options.model, bits), Switch(options.backend, target)
        programs = Programs(weights, target, min(CONTEXT, weights.llama.architecture.context))
        switch.measuring = name == "transformer" and not options.no_prompt
        device = SimulatedDevice(switch, options.backend)
        engine = Engine(programs, device, long_pieces=switch.measuring)
        tokens = weights.vocabulary.encode(_text(options))[:PROMPT]
        read = engine.read(tokens)
        if switch.measuring:
            share = prompt_macs(weights.llama, PROMPT) / read.cycles / target.config.multipliers
            shown, least = f"{read.cycles:,} cycles, {share:.1%}", LEAST_UTILISATION
            met.append(show(f"a prompt of {PROMPT}", shown, f"{least:.0%} or more", share >= least))
        tokens, switch.measuring = [*tokens, read.likeliest], True
        found, most = engine.step(tokens), MOST_CYCLES[name][bits]
        met.append(show("a token", f"{found.cycles:,}", f"at most {most:,}", found.cycles <= most))
        switch.measuring = False
        expected = engine.step(tokens)
        same = found.likeliest == expected.likeliest and np.array_equal(
            found.logits, expected.logits
        )
        met.append(
            show("the token and its logits", "equal" if same else "differ", "`model`'s", same)
        )
        hosted = [op for program in programs.compiled.values() for op in program.host_ops]
        met.append(show("host operators", str(len(hosted)), "none", not hosted))
        engine.close()
        switch.close()
    return met


def _text(options: argparse.Namespace) -> str:
    """By default Python's own account of its execution model, with each paragraph on one line."""
    if options.text:
        return str(options.text.read_text("utf-8-sig"))
    paragraphs = re.split(r"\n\s*\n", topics["execmodel"].strip())
    return "\n\n".join(" ".join(each.split()) for each in paragraphs)


def main() -> int:
    parts = {each.__name__: each for each in (speed, perplexity, cycles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--bits", type=int, nargs="+", choices=(4, 8), default=(8, 4))
    parser.add_argument("--on", nargs="+", choices=MOST_CYCLES, default=MOST_CYCLES)
    parser.add_argument("--backend", choices=("rtl", "model"), default="rtl", help="of the cycles")
    parser.add_argument("--no-prompt", action="store_true", help="leave the prompt unmeasured")
    options = parser.parse_args()
    if strays := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(strays)}")
    try:
        options.model = locate(options.model)
    except ModelError as error:
        print(f"The language model's benchmarks are skipped: {error}")
        return int(options.model != MODEL)
    met = [each for name in options.parts or parts for each in parts[name](options)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
