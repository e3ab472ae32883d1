"""Converted models, run by llama.cpp, against the Llama forward pass written out in numpy."""

import numpy as np
import pytest

from foomtime import FoomtimeConfigError
from foomtime.models.local import gguf_path
from foomtime.models.local.engine import Engine
from tests.local.tiny import BYTE_LEVEL, HEAD, HEADS, KV_HEADS, SENTENCEPIECE, make_llama

pytestmark = pytest.mark.usefixtures("cache")

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def frequencies(scaled):
    for frequency in 10000.0 ** -(np.arange(0, HEAD, 2) / HEAD):
        share = min(max((32 * frequency / (2 * np.pi) - 1) / 3, 0), 1) if scaled else 1
        yield share * frequency + (1 - share) * frequency / 8


def next_token_logprobs(weights, tokens, scaled):
    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def project(x, name):
        return x @ weights[f"model.layers.0.{name}_proj.weight"].T

    def rotate(x):
        angles = np.outer(range(len(x)), list(frequencies(scaled)) * 2)[:, None]
        first, second = np.split(x, 2, -1)
        return x * np.cos(angles) + np.concatenate([-second, first], -1) * np.sin(angles)

    x = weights["model.embed_tokens.weight"][tokens]
    q, k, v = (project(norm(x), f"self_attn.{n}").reshape(len(x), -1, HEAD) for n in "qkv")
    k, v = (np.repeat(each, HEADS // KV_HEADS, 1) for each in (rotate(k), v))
    scores = np.exp(np.einsum("hd,thd->ht", rotate(q)[-1], k) / HEAD**0.5)
    attended = np.einsum("ht,thd->hd", scores / scores.sum(1, keepdims=True), v)
    x = x[-1] + project(attended.ravel(), "self_attn.o")
    gate, up = project(norm(x), "mlp.gate"), project(norm(x), "mlp.up")
    x = x + project(gate / (1 + np.exp(-gate)) * up, "mlp.down")
    logits = weights["lm_head.weight"] @ norm(x)
    return logits - np.log(np.exp(logits).sum())


async def post(folder, path, **body):
    engine = Engine(gguf_path(folder), "tiny", 256, 1)
    async with engine.connect() as client:
        return (await client.post(path, json=body)).json()


@pytest.mark.parametrize("scaled", [False, True])
async def test_the_converted_model_computes_what_the_original_does(tmp_path, scaled):
    weights = make_llama(tmp_path / "m", rope_scaling=LLAMA3_ROPE if scaled else None)
    tokens = list(range(40, 100))
    answer = await post(
        tmp_path / "m", "/completion", prompt=tokens, n_predict=1, n_probs=20, temperature=0
    )
    top = answer["completion_probabilities"][0]["top_logprobs"]
    ids, got = [each["id"] for each in top], [each["logprob"] for each in top]
    assert got == pytest.approx(next_token_logprobs(weights, tokens, scaled)[ids], abs=0.08)
    assert got != pytest.approx(next_token_logprobs(weights, tokens, not scaled)[ids], abs=0.08)


@pytest.mark.parametrize(
    ("tokenizer", "text", "pieces"),
    [
        (BYTE_LEVEL, "aqz<|im_end|>", ["a", "qz", "<|im_end|>"]),
        (SENTENCEPIECE, "cabc!", [" ", "c", "a", "bc", "!"]),
    ],
)
async def test_the_tokenizer_carries_over(tmp_path, tokenizer, text, pieces):
    make_llama(tmp_path / "m", tokenizer)
    answer = await post(tmp_path / "m", "/tokenize", content=text, with_pieces=True)
    assert [token["piece"] for token in answer["tokens"]] == pieces


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "qwen3"}, "architecture is 'qwen3'"),
        ({"quantization_config": {"bits": 4}}, "already quantized"),
        ({"rope_scaling": {"type": "yarn"}}, "scales positions by 'yarn'"),
        ({"tokenizer": {**BYTE_LEVEL, "pre_tokenizer": {"type": "Whitespace"}}}, "tokenizer"),
    ],
)
def test_a_model_that_would_convert_wrongly_is_refused(tmp_path, options, cause):
    make_llama(tmp_path / "m", **options)
    with pytest.raises(FoomtimeConfigError, match=f"{cause}.*Name a GGUF build"):
        gguf_path(tmp_path / "m")


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("content", [b"{", b'{"model_type": "llama"}'])
def test_a_damaged_file_is_a_config_error(tmp_path, cache, file, content):
    make_llama(tmp_path / "m")
    (tmp_path / "m" / file).write_bytes(content)
    with pytest.raises(FoomtimeConfigError, match="damaged"):
        gguf_path(tmp_path / "m")
    assert not list(cache.rglob("*.gguf"))
