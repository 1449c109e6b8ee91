"""4-bit checkpoints in each tool's layout, by rounding to the nearest level."""

import json
import os
import shutil
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
AUTO_GPTQ_FILE = "gptq_model-4bit-{}g.safetensors"
# The tolerances are those of torch's kernel, which every CPU has. Set this empty to try vLLM's.
ONE_KERNEL = {"VLLM_DISABLED_KERNELS": os.getenv("VLLM_DISABLED_KERNELS", "CPUWNA16LinearKernel")}


def _rounded(weight, group, is_symmetric):
    """Levels from 0 to 15, each group's scale and zero level, and the matrix that they make."""
    groups = weight.float().unflatten(1, (-1, group))
    low, high = groups.amin(-1, True), groups.amax(-1, True)
    span = 2 * torch.maximum(-low, high) if is_symmetric else high - low
    scale = (span / 15).bfloat16().float()
    zero = torch.full_like(scale, 8) if is_symmetric else (-low / scale).round().clamp(0, 15)
    levels = (groups / scale + zero).round().clamp(0, 15)
    restored = ((levels - zero) * scale).flatten(1)
    return levels.flatten(1).int(), scale[..., 0].half(), zero[..., 0].int(), restored


def _words(levels, order=range(8)):
    """Eight neighbours in a row share a word, the first in its lowest bits."""
    eights = levels.unflatten(1, (-1, 8))[..., list(order)].long()
    return (eights << torch.arange(0, 32, 4)).sum(-1).int()


def _gptq(levels, scale, zero):
    rows, columns = levels.shape
    return {
        "qweight": _words(levels).T,
        "qzeros": _words(zero.T - 1),
        "scales": scale.T,
        "g_idx": torch.arange(columns, dtype=torch.int32) // (columns // scale.shape[1]),
        "bias": torch.zeros(rows).half(),  # Older AutoGPTQ writes one for every layer.
    }


def _awq(levels, scale, zero):
    qweight, qzeros = _words(levels.T, AWQ_ORDER), _words(zero.T, AWQ_ORDER)
    return {"qweight": qweight, "qzeros": qzeros, "scales": scale.T}


def _compressed(levels, scale, _):
    shape = torch.tensor(levels.shape)
    return {"weight_packed": _words(levels), "weight_scale": scale, "weight_shape": shape}


def _settings(method, group):
    if method == "gptq":
        return {"bits": 4, "group_size": group, "desc_act": False, "sym": True}
    if method == "awq":
        return {"bits": 4, "group_size": group, "zero_point": True, "version": "gemm"}
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": group}
    return {
        "format": "pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head", "re:.*vision_model.*", "re:.*connector.*"],
    }


def is_language_matrix(name, tensor):
    is_other = any(word in name for word in ("vision", "Plora"))
    return ".layers." in name and tensor.ndim == 2 and not is_other


def write_packed(model, folder, method, group=128, child=""):
    """Copy `model` with its language matrices packed, and return the tensors that it stands for.

    GPTQ is saved as AutoGPTQ does: an oddly named file, and the settings in a file of their own.
    """
    source = Path(model)
    if not source.is_dir():
        source = Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    plain, stored = load_file(source / "model.safetensors"), {}
    pack = {"gptq": _gptq, "awq": _awq, "compressed-tensors": _compressed}[method]
    for name, tensor in list(plain.items()):
        if is_language_matrix(name, tensor):
            *pieces, plain[name] = _rounded(tensor, group, is_symmetric=method != "awq")
            module = name.removesuffix(".weight") + child
            stored = {f"{module}.{k}": t.contiguous() for k, t in pack(*pieces).items()} | stored
        else:
            stored[name] = tensor
    settings = _settings(method, group)
    if method == "gptq":
        save_file(stored, folder / AUTO_GPTQ_FILE.format(group))
        (folder / "quantize_config.json").write_text(json.dumps(settings))
    else:
        save_file(stored, folder / "model.safetensors")
        change_json(folder / "config.json", quantization_config=settings | {"quant_method": method})
    return plain


def change_json(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def shard_as_bin(folder):
    """Replace model.safetensors by two pickled shards and their index."""
    tensors, index = load_file(folder / "model.safetensors"), {}
    for number in (1, 2):
        name, keys = f"pytorch_model-0000{number}-of-00002.bin", list(tensors)[number - 1 :: 2]
        torch.save({key: tensors[key] for key in keys}, folder / name)
        index |= dict.fromkeys(keys, name)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": index}))
    (folder / "model.safetensors").unlink()
