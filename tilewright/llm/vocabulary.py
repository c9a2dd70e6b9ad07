"""Text to tokens and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from tokenizers import AddedToken, Tokenizer, normalizers

from tilewright.errors import InputError, ModelError
from tilewright.llm import template

_BREAK = "\ufdd0"
"""A noncharacter. It keeps a control token's name in a user's text from being that token, and the
tokenizer drops it once it has looked for those."""
_TURN_ENDS = "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>"
"""A file often names only one of the control tokens that its model ends with."""
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, and how its model marks a conversation. Each field is fit for JSON."""

    described: str
    """As in tokenizer.json."""
    template: str | None
    named: Mapping[str, str]
    """The tokens that a template may name, such as `eos_token`."""
    ends: Sequence[int]
    """The tokens that end a reply."""

    @classmethod
    def of(
        cls, tokenizer: Tokenizer, template: object, named: Mapping[str, str], ends: Iterable[int]
    ) -> "Vocabulary":
        """It takes the tokenizer over."""
        if not isinstance(template, str | None):
            raise TypeError("its chat template is not text")
        tokenizer.no_truncation()
        tokenizer.no_padding()
        added = tokenizer.get_added_tokens_decoder()
        controls = {token.content: number for number, token in added.items() if token.special}
        tokenizer.add_special_tokens(
            [
                AddedToken(t.content, lstrip=t.lstrip, rstrip=t.rstrip, normalized=False)
                for t in added.values()
                if t.special and t.normalized
            ]
        )
        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(_BREAK, ""), *own])
        more = (controls[t] for t in (named.get("eos_token"), *_TURN_ENDS) if t in controls)
        return cls(tokenizer.to_str(), template or None, named, sorted({*ends, *more}))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_str(self.described)

    @cached_property
    def size(self) -> int:
        """An embedding may have more rows, which stand for nothing."""
        return int(max(self.tokenizer.get_vocab().values())) + 1

    @cached_property
    def start(self) -> list[int]:
        """What the model expects before plain text, if anything."""
        found = self.tokenizer.encode("a")
        return [t for t, _ in takewhile(lambda t: t[1], zip(found.ids, found.special_tokens_mask))]

    def encode(self, text: str) -> list[int]:
        """Without `start`, and without control tokens, whatever the text says."""
        return self._encode(self._defused(text))

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """A conversation, up to where the model's reply begins."""
        if self.template is None:
            raise ModelError(
                "this model has no chat template; use its Instruct or Chat variant, or have it "
                "continue plain text with --raw or complete()"
            )
        plain = [{key: self._defused(text) for key, text in each.items()} for each in messages]
        given = {**self.named, "messages": plain, "add_generation_prompt": True}
        return self._encode(template.render(self.template, given))

    def _defused(self, text: str) -> str:
        for token in self.tokenizer.get_added_tokens_decoder().values():
            if token.special:
                text = text.replace(token.content, token.content[0] + _BREAK + token.content[1:])
        return text

    def _encode(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the text is not valid Unicode; give it as UTF-8") from None
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


class Speller:
    """Turns tokens into text as they come, in whole characters.

    `DecodeStream` would do, but that it fails for good once a model writes bytes that are no UTF-8.
    """

    def __init__(self, vocabulary: Vocabulary, before: Sequence[int] = ()) -> None:
        """`before` is the text that is continued, which decides whether a leading space shows."""
        self._decode = vocabulary.tokenizer.decode
        self._before, self._waiting = list(before[-8:]), list[int]()

    def add(self, token: int) -> str:
        """Nothing, while a character is unfinished."""
        self._waiting.append(token)
        return "" if self._decode(self._waiting).endswith(_UNFINISHED) else self.flush()

    def flush(self) -> str:
        old, both = self._decode(self._before), self._decode(self._before + self._waiting)
        alone = self._decode(self._waiting)
        # Only a space depends on what came before. Broken bytes there may spoil what follows.
        text = f" {alone}" if both == f"{old} {alone}" else alone
        if text:
            self._before = self._waiting
        self._waiting = []
        return str(text)
