"""Writing a model of the Llama family as a Hugging Face folder, or as llama.cpp converts one."""

import json
from functools import cache
from importlib.resources import files

import gguf
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.helpers.llama import seeded
from tilewright.llm.llama import Matrix

TEXT = files("tilewright.llm").joinpath("sample.txt").read_text("utf-8")
CONTROLS = ["<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content + eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PARTS = {
    "attention_norm": "input_layernorm",
    **{part: f"self_attn.{part[0]}_proj" for part in ("query", "key", "value", "output")},
    "mlp_norm": "post_attention_layernorm",
    **{part: f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}


def _with_full_blocks(model):
    """Each block's largest is 127, so that rounding it to 8 bits again changes nothing."""
    for part in model.embedding, model.head, *vars(model.layers[0]).values():
        if isinstance(part, Matrix):
            blocks = part.values.clip(-127, out=part.values).reshape(-1, 32)
            blocks[np.arange(len(blocks)), np.abs(blocks).argmax(1)] = 127
    return model


CHATTY = _with_full_blocks(seeded(5, layers=1, tied=False, context=160))
"""For the tests that run a model, so that they share its compiled programs."""


@cache
def tokenizer(size=320):
    """Of bytes, and split as SmolLM's is."""
    made = Tokenizer(models.BPE())
    steps = pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.pre_tokenizer, made.decoder = pre_tokenizers.Sequence(list(steps)), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=CONTROLS, initial_alphabet=alphabet, show_progress=False
    )
    made.train_from_iterator([TEXT], trainer)
    return made


def tensors(model):
    """In floats, under Hugging Face's names."""
    parts = {"model.embed_tokens": model.embedding, "model.norm": model.norm}
    if model.head is not model.embedding:
        parts["lm_head"] = model.head
    for number, layer in enumerate(model.layers):
        parts |= {f"model.layers.{number}.{n}": getattr(layer, part) for part, n in PARTS.items()}
    found = {}
    for name, part in parts.items():
        found[f"{name}.weight"] = part.floats() if isinstance(part, Matrix) else part
        if getattr(part, "bias", None) is not None:
            found[f"{name}.bias"] = part.bias
    return found


def write_folder(folder, model, *, shards=1, weights=None, **config):
    folder.mkdir(exist_ok=True)
    sizes, weights = model.architecture, weights or tensors(model)
    config = {
        "model_type": "llama",
        "num_hidden_layers": sizes.layers,
        "hidden_size": sizes.width,
        "intermediate_size": sizes.hidden,
        "num_attention_heads": sizes.heads,
        "num_key_value_heads": sizes.kv_heads,
        "head_dim": sizes.head_size,
        "vocab_size": sizes.vocabulary,
        "max_position_embeddings": sizes.context,
        "rms_norm_eps": sizes.epsilon,
        "tie_word_embeddings": model.head is model.embedding,
    } | config
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    names = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    names = names if shards > 1 else ["model.safetensors"]
    homes = {name: names[n % shards] for n, name in enumerate(weights)}
    for file in names:
        save_file({n: a for n, a in weights.items() if homes[n] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    tokenizer().save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": CONTROLS[1]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def token_metadata(source, split="smollm"):
    described = json.loads(source.to_str())
    tokens = [source.id_to_token(n) for n in range(source.get_vocab_size())]
    controls = {each["content"] for each in described["added_tokens"]}
    roles = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": split,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(roles[each in controls]) for each in tokens],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in described["model"]["merges"]],
        "tokenizer.ggml.eos_token_id": tokens.index(CONTROLS[1]),
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": TEMPLATE,
    }


def write_gguf(path, sizes, weights, kind="Q8_0", *, family="llama", kinds=None, metadata=None):
    """`weights` are as `tensors` gives them. `kinds` maps GGUF's names to other types."""
    writer = gguf.GGUFWriter(path, family)
    writer.add_block_count(sizes.layers)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.kv_heads)
    writer.add_key_length(sizes.head_size)
    writer.add_value_length(sizes.head_size)
    writer.add_context_length(sizes.context)
    writer.add_layer_norm_rms_eps(sizes.epsilon)
    writer.add_rope_freq_base(sizes.frequencies[1] ** (-sizes.head_size / 2))
    for key, value in (token_metadata(tokenizer()) | (metadata or {})).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, sizes.layers)
    for name, array in weights.items():
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            # The two halves of each head are interleaved.
            array = array[
                np.arange(len(array)).reshape(-1, 2, sizes.head_size // 2).swapaxes(1, 2).ravel()
            ]
        name = names.get_name(name, (".weight", ".bias")) or name
        chosen = gguf.GGMLQuantizationType[
            (kinds or {}).get(name, kind if array.ndim > 1 else "F32")
        ]
        writer.add_tensor(name, gguf.quants.quantize(array, chosen), raw_dtype=chosen)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
