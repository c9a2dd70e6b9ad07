"""Pretrained models with default settings, against their float selves, on inputs they never saw.

    python -m benchmarks.accuracy [--rtl] PHOTO_FOLDER [WORD...]

It downloads the models. Words choose the rows that hold them all, as in `MiniLM reference`.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

import tilewright
from benchmarks import classifiers, samples
from tilewright.ops.ir import Array
from tilewright.support import progress

DINO, WHISPER = "facebook/dinov2-small", "openai/whisper-tiny"
AT_THE_EDGES = {"QUANTIZE", "DEQUANTIZE"}
LEAST_AGREEMENT = 0.95

Inputs = dict[str, Array]


@dataclass(frozen=True)
class Subject:
    """The samples are on the first axis. `embed` gives the vector of one sample's first output."""

    model: Any
    calibration: Inputs
    test: Inputs
    in_float: Callable[[Inputs], Array]
    embed: Callable[[Array, Inputs], Array]


def minilm(file: str, photos: Path) -> Subject:
    oracle = onnxruntime.InferenceSession(hf_hub_download(samples.MINILM, "onnx/model.onnx"))
    return Subject(
        hf_hub_download(samples.MINILM, f"onnx/{file}"),
        samples.tokens(samples.manual(64)),
        samples.tokens(samples.licence(8)),
        lambda inputs: oracle.run(None, inputs)[0],
        lambda y, inputs: y[inputs["attention_mask"] > 0].mean(0),
    )


def dino(photos: Path) -> Subject:
    """Calibration sees only every other photograph."""
    module, every = transformers.AutoModel.from_pretrained(DINO), classifiers.photographs(photos)
    calibration = classifiers.crops(every[::2], 8, "imagenet", test=False)
    test = classifiers.crops(every, len(every), "imagenet", test=True)
    return _of_module(module, "pixel_values", calibration, test, lambda y, _: y[0, 0])


def whisper(photos: Path) -> Subject:
    module = transformers.AutoModel.from_pretrained(WHISPER).encoder
    clips = samples.speech(samples.manual(4) + samples.licence(2))
    mels = transformers.WhisperFeatureExtractor()(clips, sampling_rate=16_000, return_tensors="np")
    calibration, test = np.split(mels.input_features, [4])
    return _of_module(module, "input_features", calibration, test, lambda y, _: y[0].mean(0))


def _of_module(
    module: torch.nn.Module,
    name: str,
    calibration: Array,
    test: Array,
    embed: Callable[[Array, Inputs], Array],
) -> Subject:
    def in_float(inputs: Inputs) -> Array:
        with torch.no_grad():
            return np.asarray(module(torch.from_numpy(inputs[name]))[0])

    return Subject(module, {name: calibration}, {name: test}, in_float, embed)


def cosine(a: Array, b: Array) -> float:
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


@dataclass(frozen=True)
class Row:
    title: str
    subject: Callable[[Path], Subject]
    config: str
    least: float
    least_utilisation: float = 0
    on_rtl: bool = False

    def measure(self, photos: Path, rtl: bool) -> tuple[str, list[str]]:
        """Its figures, and the targets that it missed."""
        subject, cosines, missed = self.subject(photos), [], []
        batches = zip(*(array[:, None] for array in subject.test.values()))
        tests = [dict(zip(subject.test, batch)) for batch in batches]
        # A module takes its shapes from the samples.
        shapes = {name: x.shape for name, x in tests[0].items()}
        sizes = {"input_shapes": shapes} if isinstance(subject.model, str) else {}
        with tilewright.compile(
            subject.model, self.config, calibration=subject.calibration, **sizes
        ) as model:
            for inputs in progress.track(tests, f"Running {self.title}"):
                result = model.run(inputs)
                pair = result.outputs[0], subject.in_float(inputs)
                cosines.append(cosine(*(subject.embed(y, inputs) for y in pair)))
            if rtl and self.on_rtl:
                exact = model.run(tests[-1], backend="rtl")
                same = all(map(np.array_equal, exact.outputs, result.outputs))
                missed, result = ["the RTL's outputs are not the model's"] * (not same), exact
        report, mean = result.report, float(np.mean(cosines))
        missed += [f"the cosine is under {self.least}"] * (not mean >= self.least)
        if report.utilisation < self.least_utilisation:
            missed.append(f"it uses under {self.least_utilisation:.0%} of the array")
        helped = report.streams > 1 or not AT_THE_EDGES.issuperset(report.host_ops)
        if helped and model.config.vector_lanes:
            missed.append(f"the host runs {', '.join(report.host_ops)}")
        return f"cosine {mean:.4f} | {report.streams} | {report.utilisation:.1%}", missed


@dataclass(frozen=True)
class ClassifierRow:
    name: str
    config = "transformer"

    @property
    def title(self) -> str:
        return f"{self.name}, top class"

    def measure(self, photos: Path, rtl: bool) -> tuple[str, list[str]]:
        agreed, count = classifiers.agreement(self.name, photos)
        missed = [f"under {LEAST_AGREEMENT:.0%} agree"] * (agreed < LEAST_AGREEMENT * count)
        return f"the same on {agreed} of {count} | |", missed


_MINILM = "all-MiniLM-L6-v2, mean over tokens", partial(minilm, "model.onnx")
_DINO = "dinov2-small, class token", dino
ROWS: list[Row | ClassifierRow] = [
    Row(*_MINILM, "transformer", 0.99, 0.6, on_rtl=True),
    Row(*_MINILM, "reference", 0.97),
    Row(
        "the same, from model_quantized.onnx",
        partial(minilm, "model_quantized.onnx"),
        "transformer",
        0.98,
    ),
    Row(*_DINO, "transformer", 0.99, 0.6),
    Row(*_DINO, "reference", 0.97),
    Row("whisper-tiny's encoder, mean over frames", whisper, "transformer", 0.99),
    *map(ClassifierRow, classifiers.CLASSIFIERS),
]


def table(photos: Path, words: Sequence[str], rtl: bool) -> Iterator[str]:
    """Prints each row as it is known, and yields each target that is missed."""
    print("| Model | Config | Against float | Streams | Utilisation |\n|---|---|---|---|---|")
    for row in ROWS:
        start = f"| {row.title} | `{row.config}` |"
        if all(word in start for word in words):
            figures, missed = row.measure(photos, rtl)
            print(start, figures, "|", flush=True)
            yield from (f"{row.title}, on {row.config}: {each}" for each in missed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", type=Path, help="a folder of photographs")
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--rtl", action="store_true", help="hold MiniLM on `rtl` to `model`")
    arguments = parser.parse_args()
    progress.enable()
    missed = list(table(arguments.photos, arguments.words, arguments.rtl))
    for each in missed:
        print(f"MISSED: {each}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
