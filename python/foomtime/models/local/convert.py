"""From a Llama-architecture folder of safetensors to one 8-bit GGUF file."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16, which most weights are stored in)
import numpy as np
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from foomtime.errors import FoomtimeConfigError

Json = dict[str, Any]
Floats = NDArray[np.float32]

_Q8 = gguf.GGMLQuantizationType.Q8_0
_Q8_BLOCK = gguf.GGML_QUANT_SIZES[_Q8][0]


class Checkpoint:
    """A model's folder. Making one checks that it can be converted, and reads no weights."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name
        with self._reading():
            self._read_description()

    def convert(self, target: Path) -> None:
        """Write the GGUF file, holding one tensor in memory at a time."""
        with self._reading(), closing(gguf.GGUFWriter(target, "llama")) as writer:
            self._write(writer)

    def _read_description(self) -> None:
        self._config = config = self._json("config.json")
        if config.get("model_type") != "llama":
            raise self._refusal(f"its architecture is {config.get('model_type')!r}, not 'llama'")
        if config.get("quantization_config") or config.get("hidden_act", "silu") != "silu":
            raise self._refusal("its weights are already quantized, or its activation is not SiLU")
        self._rope: Json = {**config, **(config.get("rope_parameters") or {})}
        self._rope.update(config.get("rope_scaling") or {})
        self._rope_type = self._rope.get("rope_type", self._rope.get("type", "default"))
        if self._rope_type not in ("default", "llama3"):
            raise self._refusal(f"it scales positions by {self._rope_type!r}")
        self._heads: int = config["num_attention_heads"]
        self._kv_heads: int = config.get("num_key_value_heads") or self._heads
        self._head_size: int = config.get("head_dim") or config["hidden_size"] // self._heads
        self._tokenizer = self._json("tokenizer.json")

        self._splitter = self._find_splitter()

    def _write(self, writer: gguf.GGUFWriter) -> None:
        self._describe_model(writer)
        self._describe_tokenizer(writer)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        tensors = list(self._tensors())
        for _, key, shape in tensors:
            name = names.get_name(key, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise self._refusal(f"it has a tensor that Llama does not, {key}")
            kind = _Q8 if _quantizes(shape) else gguf.GGMLQuantizationType.F32
            size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
            writer.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
        stretch = self._llama3_stretch() if self._rope_type == "llama3" else None
        if stretch is not None:
            writer.add_tensor_info(
                "rope_freqs.weight", stretch.shape, stretch.dtype, stretch.nbytes
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        bar = tqdm(tensors, desc=f"Converting {self._name}")  # type: ignore[no-untyped-call]
        for file, key, shape in bar:
            data = self._read(file, key)
            writer.write_tensor_data(gguf.quantize(data, _Q8) if _quantizes(shape) else data)
        if stretch is not None:
            writer.write_tensor_data(stretch)

    def _tensors(self) -> Iterator[tuple[Path, str, list[int]]]:
        files = sorted(self._folder.glob("model*.safetensors"))
        if not files:
            raise self._refusal("it has no model*.safetensors file")
        for file in files:
            with safe_open(file, "numpy") as stored:
                for key in stored.offset_keys():
                    if not key.endswith("rotary_emb.inv_freq"):
                        yield file, key, stored.get_slice(key).get_shape()

    def _read(self, file: Path, key: str) -> Floats:
        with safe_open(file, "numpy") as stored:
            data: Floats = stored.get_tensor(key).astype(np.float32)
        heads = {"q_proj": self._heads, "k_proj": self._kv_heads}.get(key.split(".")[-2])
        if heads is None:
            return data
        # Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours.
        halves = data.reshape(heads, 2, self._head_size // 2, -1)
        return halves.swapaxes(1, 2).reshape(data.shape)

    def _describe_model(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_name(self._name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._kv_heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(self._rope.get("rope_theta", 10_000.0))

    def _llama3_stretch(self) -> Floats:
        """What each rotary frequency is divided by: slow ones by `factor`, fast ones by 1."""
        rope = self._rope
        frequency = rope["rope_theta"] ** -(np.arange(0, self._head_size, 2) / self._head_size)
        turns = rope["original_max_position_embeddings"] * frequency / math.tau
        limits = (rope["low_freq_factor"], rope["high_freq_factor"])
        return np.asarray(1 / np.interp(turns, limits, (1 / rope["factor"], 1)), np.float32)

    def _find_splitter(self) -> str | None:
        """llama.cpp's name for the way text is split into words; `None` for SentencePiece."""
        model = self._tokenizer["model"]
        rule = self._tokenizer.get("pre_tokenizer") or {}
        steps = rule.get("pretokenizers", [rule])
        kinds = [step.get("type") for step in steps]
        if model.get("type", "BPE") == "BPE":
            if model.get("byte_fallback"):
                return None
            if kinds == ["ByteLevel"]:
                return "gpt-2"
            if kinds == ["Digits", "ByteLevel"] and steps[0]["individual_digits"]:
                return "smollm"
            if kinds == ["Split", "ByteLevel"] and _is_llama3_split(steps[0]):
                return "llama-bpe"
        raise self._refusal("its tokenizer is of a kind that the converter does not know")

    def _describe_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        size = self._config["vocab_size"]
        tokens = [f"[PAD{index}]" for index in range(size)]
        kinds = [gguf.TokenType.UNUSED] * size
        for token, index in self._tokenizer["model"]["vocab"].items():
            is_byte = self._splitter is None and len(token) == 6 and token.startswith("<0x")
            tokens[index] = token
            kinds[index] = gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL
        for added in self._tokenizer.get("added_tokens", ()):
            kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
            tokens[added["id"]], kinds[added["id"]] = added["content"], kind
        writer.add_token_list(tokens)
        writer.add_token_types(kinds)
        if self._splitter is None:
            writer.add_tokenizer_model("llama")
            # SentencePiece numbers its pieces in the order that it merges them.
            writer.add_token_scores([-float(index) for index in range(size)])
        else:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(self._splitter)
        special = gguf.SpecialVocab(
            self._folder, load_merges=self._splitter is not None, n_vocab=size
        )
        special.add_to_gguf(writer, quiet=True)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, SafetensorError) as error:
            raise self._refusal(f"a file in {self._folder} is damaged ({error!r})") from error

    def _json(self, name: str) -> Json:
        try:
            document: Json = json.loads((self._folder / name).read_bytes())
        except (OSError, ValueError) as error:
            raise self._refusal(f"its {name} is missing or damaged") from error
        return document

    def _refusal(self, reason: str) -> FoomtimeConfigError:
        return FoomtimeConfigError(
            f"{self._name} cannot be converted: {reason}. Name a GGUF build of it instead, "
            'as "local/OWNER/REPOSITORY-GGUF" or "local/PATH.gguf".'
        )


def _quantizes(shape: list[int]) -> bool:
    return len(shape) == 2 and shape[1] % _Q8_BLOCK == 0


def _is_llama3_split(step: Json) -> bool:
    pattern = step["pattern"].get("Regex", "")
    return bool(pattern.startswith("(?i:'s|") and r"\p{L}+|\p{N}{1,3}|" in pattern)
