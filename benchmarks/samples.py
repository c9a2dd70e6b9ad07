"""Sentences and speech for the pretrained models, from what Python and the project already have."""

import json
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tilewright.ops.ir import Array

MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = 128
_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_RATE = 16_000


def _sentences(text: str, count: int) -> list[str]:
    split = (" ".join(each.split()) for each in re.split(r"(?<=[.:])\s", text))
    prose = [each for each in split if re.fullmatch(r"[A-Z][\w ,;'\"()-]{40,400}\.", each)]
    return prose[:: len(prose) // count][:count]


def manual(count: int) -> list[str]:
    """From Python's language reference, to calibrate on."""
    return _sentences(" ".join(topics.values()), count)


def licence(count: int) -> list[str]:
    """From the project's licence, to test on."""
    return _sentences((Path(__file__).parents[1] / "LICENSE").read_text(), count)


def tokens(sentences: list[str]) -> dict[str, Array]:
    """MiniLM's inputs."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding(length=TOKENS)
    tokenizer.enable_truncation(TOKENS)
    found = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(x, field) for x in found]) for name, field in fields.items()}


def speech(sentences: list[str]) -> list[Array]:
    """At 16 kHz, in a synthetic voice that takes each letter for a sound."""
    settings = json.loads(Path(hf_hub_download(_VOICE[0], f"{_VOICE[1]}.json")).read_text())
    voice = onnxruntime.InferenceSession(hf_hub_download(*_VOICE))
    sounds, step = settings["phoneme_id_map"], settings["audio"]["sample_rate"] / _RATE
    clips = []
    for sentence in sentences:
        letters = f"^_{'_'.join(each for each in sentence.lower() if each in sounds)}_$"
        ids = np.array([[sounds[each][0] for each in letters]])
        noiseless = np.array([0, 1, 0], np.float32)
        feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": noiseless}
        wave = voice.run(None, feed)[0].ravel()
        clips.append(np.interp(np.arange(0, wave.size, step), np.arange(wave.size), wave))
    return clips
