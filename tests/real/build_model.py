"""Downloads SmolLM2-135M-Instruct and writes it as the GGUF file named on the command line.

It runs in its own environment, with huggingface_hub and gguf. llama.cpp's converter would need PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer, config, tokenizer, chat_template):
    ids = tokenizer["model"]["vocab"]
    tokens, special = sorted(ids, key=ids.get), {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_chat_template(chat_template)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def tensors_in(path):
    """A safetensors file is a length, a JSON index of that length, and the data."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    for name, entry in json.loads(raw[8:start].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            first, last = entry["data_offsets"]
            upper_halves = raw[start + first : start + last].view(np.uint16)
            yield name, (upper_halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def add_weights(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, stored in tensors_in(path):
        weights = np.asarray(stored)
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp interleaves the two halves of a rotary head
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.F32 if weights.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)


def main(target):
    *settings, weights = (Path(hf_hub_download(REPOSITORY, name, local_dir=target.parent / "source")) for name in FILES)
    config, tokenizer, chat = (json.loads(path.read_bytes()) for path in settings)
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, tokenizer, chat["chat_template"])
    add_weights(writer, config, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
