"""A Llama with random weights, small enough to make in every test run."""

import json

import ml_dtypes
import numpy as np
from gguf.vocab import bytes_to_unicode
from safetensors.numpy import save_file

WIDTH, HEADS, KV_HEADS, HEAD = 64, 4, 2, 16
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BYTE_LEVEL = {
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": ["q z"]},
    "pieces": [*(bytes_to_unicode()[byte] for byte in range(256)), "qz"],
}
SENTENCEPIECE = {
    "pre_tokenizer": None,
    "model": {"type": "BPE", "byte_fallback": True, "merges": []},
    "pieces": [*(f"<0x{byte:02X}>" for byte in range(256)), "bc", "ab", "▁a", "▁", "a", "b", "c"],
}


def make_llama(folder, tokenizer=BYTE_LEVEL, **config):
    """Write the model into `folder`, and return its weights."""
    folder.mkdir(parents=True, exist_ok=True)
    vocab = [*SPECIALS, *tokenizer["pieces"]]
    documents = {
        "config.json": {
            "model_type": "llama",
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10000,
            "vocab_size": len(vocab),
            **config,
        },
        "tokenizer.json": {
            "added_tokens": [
                {"id": index, "content": token, "special": True}
                for index, token in enumerate(SPECIALS)
            ],
            "pre_tokenizer": tokenizer["pre_tokenizer"],
            "model": {**tokenizer["model"], "vocab": {token: i for i, token in enumerate(vocab)}},
        },
        "tokenizer_config.json": {
            "bos_token": "<|im_start|>",
            "eos_token": "<|im_end|>",
            "unk_token": "<|endoftext|>",
            "add_bos_token": False,
            "chat_template": CHATML,
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))

    random = np.random.default_rng(0)
    rows = {"self_attn.k_proj": KV_HEADS * HEAD, "self_attn.v_proj": KV_HEADS * HEAD}
    for name in ("self_attn.q", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        rows[f"{name}_proj"] = WIDTH
    weights = {
        f"model.layers.0.{name}.weight": random.normal(0, 0.15, (count, WIDTH))
        for name, count in rows.items()
    }
    for name in ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"):
        weights[f"model.{name}.weight"] = np.ones(WIDTH)
    weights["model.embed_tokens.weight"] = random.normal(0, 0.15, (len(vocab), WIDTH))
    head = weights["lm_head.weight"] = random.normal(0, 0.15, (len(vocab), WIDTH))
    # It never prefers a control token or a piece of a character, so its prose has no end.
    head[: len(SPECIALS) + 32] = head[len(SPECIALS) + 127 :] = 0
    stored = {name: data.astype(ml_dtypes.bfloat16) for name, data in weights.items()}
    save_file(stored, folder / "model.safetensors")
    return {name: data.astype(np.float64) for name, data in stored.items()}
