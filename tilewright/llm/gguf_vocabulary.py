"""The tokenizer that a GGUF file's metadata describes."""

from collections.abc import Mapping, Sequence
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors
from tokenizers import pre_tokenizers as splits
from tokenizers.models import BPE

from tilewright.errors import ModelError
from tilewright.llm.vocabulary import Vocabulary

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,%d}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""How Llama 3 and Qwen2 split text. They differ in the digits that stay together."""
_SPLITS = "gpt-2", "smollm", "qwen2", "llama-bpe"
_NAMED = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}


def read(metadata: Mapping[str, Any]) -> Vocabulary:
    own = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    kind, tokens = metadata["tokenizer.ggml.model"], metadata["tokenizer.ggml.tokens"]
    types = own.get("token_type") or [TokenType.NORMAL] * len(tokens)
    named = {name: tokens[own[k]] for n, name in _NAMED.items() if (k := f"{n}_token_id") in own}
    if kind == "gpt2":
        tokenizer = _byte_level(tokens, own["merges"], own.get("pre"))
    elif kind == "llama":
        prefix = own.get("add_space_prefix", True)
        tokenizer = _sentence_piece(tokens, own["scores"], named.get("unk_token"), prefix)
    else:
        raise ModelError(
            f"its tokenizer is {kind!r:.40}, not gpt2 or llama; use the model's folder"
        )
    controls = TokenType.CONTROL, TokenType.UNKNOWN
    tokenizer.add_tokens(
        [
            AddedToken(token, normalized=False, special=role in controls)
            for token, role in zip(tokens, types, strict=True)
            if role in (*controls, TokenType.USER_DEFINED)
        ]
    )
    if own.get("add_bos_token", kind == "llama" or own.get("pre") == "llama-bpe"):
        tokenizer.post_processor = processors.TemplateProcessing(
            single="first $A", special_tokens=[("first", own["bos_token_id"])]
        )
    ends = [own[key] for name in ("eos", "eot", "eom") if (key := f"{name}_token_id") in own]
    return Vocabulary.of(tokenizer, metadata.get("tokenizer.chat_template"), named, ends)


def _byte_level(tokens: Sequence[str], merges: Sequence[str], split: str | None) -> Tokenizer:
    if split not in _SPLITS:
        raise ModelError(
            f"its tokenizer splits text as {split!r:.40}, which is none of {', '.join(_SPLITS)}; "
            "convert the model again with a recent llama.cpp, or use its folder"
        )
    numbers = {token: number for number, token in enumerate(tokens)}
    pairs = [(first, second) for first, second in (each.split(" ") for each in merges)]
    tokenizer = Tokenizer(BPE(numbers, pairs, ignore_merges=split == "llama-bpe"))
    if split in ("gpt-2", "smollm"):
        first: list[Any] = [splits.Digits(individual_digits=True)] if split == "smollm" else []
        steps = [*first, splits.ByteLevel(add_prefix_space=False)]
    else:
        words = splits.Split(Regex(_WORDS % (1 if split == "qwen2" else 3)), "isolated")
        steps = [words, splits.ByteLevel(add_prefix_space=False, use_regex=False)]
    if split == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer, tokenizer.decoder = splits.Sequence(steps), decoders.ByteLevel()
    return tokenizer


def _sentence_piece(
    tokens: Sequence[str], scores: Sequence[float], unknown: str | None, prefix: bool
) -> Tokenizer:
    """It has no list of merges: any two pieces join that make a third, the best score first."""
    numbers = {token: number for number, token in enumerate(tokens)}
    ranked = sorted(zip(tokens, scores, strict=True), key=lambda each: -each[1])
    pairs = [
        (token[:cut], token[cut:])
        for token, _ in ranked
        for cut in range(1, min(len(token), 256))
        if token[:cut] in numbers and token[cut:] in numbers
    ]
    tokenizer = Tokenizer(BPE(numbers, pairs, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    inward: list[Any] = [normalizers.Replace(" ", _SPACE)]
    outward = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if prefix:
        inward.insert(0, normalizers.Prepend(_SPACE))
        outward.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(inward)
    tokenizer.decoder = decoders.Sequence(outward)
    return tokenizer
