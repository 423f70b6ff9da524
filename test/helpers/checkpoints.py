"""Random layers in each library's layout, packed with Python's integers, and their files."""

import json
from typing import NamedTuple

import ml_dtypes
import numpy as np
from support import random

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


class Sample(NamedTuple):
    parts: dict  # by the ends of their names
    config: dict  # the quantization_config
    values: np.ndarray


def save(folder, tensors, config=None, file="model.safetensors", **model):
    from safetensors.numpy import save_file

    folder.mkdir(exist_ok=True)
    save_file({name: np.array(x, order="C") for name, x in tensors.items()}, folder / file)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(model | {"quantization_config": config}))
    return folder


def named(stem, parts):
    return {f"{stem}.{name}": x for name, x in parts.items()}


def words(rows, bits):
    """Each row as a bit stream in int32s."""
    size = -(-rows.shape[1] * bits // 32) * 4
    streams = (sum(int(x) << i * bits for i, x in enumerate(row)) for row in rows)
    return np.array([np.frombuffer(x.to_bytes(size, "little"), "<i4") for x in streams])


def _scales(rng, shape, dtype="float16"):
    return rng.uniform(0.002, 0.02, shape).astype(dtype)


def _integers(rng, n, k, bits, group, shuffled, lowest_zero=0):
    g_idx = np.arange(k, dtype="int32") // (group if group > 0 else k)
    shape = n, int(g_idx[-1]) + 1
    codes, zeros = rng.integers(0, 1 << bits, (n, k)), rng.integers(lowest_zero, 1 << bits, shape)
    return codes, zeros, _scales(rng, shape), rng.permutation(g_idx) if shuffled else g_idx


def gptq(rng, n, k, bits=4, group=32, version=1, desc_act=False, sym=False):
    codes, zeros, scales, g_idx = _integers(rng, n, k, bits, group, desc_act, version == 1)
    if sym:
        zeros[:] = 1 << bits - 1
    parts = {
        "qweight": words(codes, bits).T,
        "qzeros": words(zeros.T - (version == 1), bits),
        "scales": scales.T,
        "g_idx": g_idx,
    }
    config = {"quant_method": "gptq", "bits": bits, "group_size": group}
    config |= {"desc_act": desc_act, "sym": sym}
    config |= {"checkpoint_format": "gptq_v2"} if version == 2 else {}
    return Sample(parts, config, (codes - zeros[:, g_idx]) * scales[:, g_idx].astype(float))


def awq(rng, n, k, group=32):
    codes, zeros, scales, g_idx = _integers(rng, n, k, 4, group, False)
    order = (np.arange(0, n, 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    parts = {
        "qweight": words(codes[order].T, 4),
        "qzeros": words(zeros[order].T, 4),
        "scales": scales.T,
    }
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    return Sample(parts, config, (codes - zeros[:, g_idx]) * scales[:, g_idx].astype(float))


def compressed(format_, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": format_, "config_groups": {"a": group}}


def packed(rng, n, k, bits=4, group=32, symmetric=True, actorder=None):
    codes, zeros, scales, g_idx = _integers(rng, n, k, bits, group, actorder)
    parts = {
        "weight_packed": words(codes, bits),
        "weight_scale": scales,
        "weight_shape": np.array([n, k]),
    }
    if symmetric:
        zeros[:] = 1 << bits - 1
    else:
        parts["weight_zero_point"] = words(zeros.T, bits).T
    if actorder:
        parts["weight_g_idx"] = g_idx
    config = compressed(
        "pack-quantized",
        type="int",
        num_bits=bits,
        strategy="group" if group > 0 else "channel",
        group_size=group if group > 0 else None,
        symmetric=symmetric,
        actorder=actorder,
    )
    return Sample(parts, config, (codes - zeros[:, g_idx]) * scales[:, g_idx].astype(float))


def _scaled(rng, n, k, dtype, block, scale_type="float32"):
    codes = random(rng, (n, k), dtype)
    scales = _scales(rng, (-(-n // block[0]), -(-k // block[1])), scale_type)
    spread = scales[np.ix_(np.arange(n) // block[0], np.arange(k) // block[1])]
    return codes, scales, codes.astype(float) * spread.astype(float)


def unpacked(rng, n, k, kind="float", strategy="channel"):
    block = {"tensor": (n, k), "channel": (1, k), "group": (1, 32), "block": (16, 32)}[strategy]
    dtype = "int8" if kind == "int" else "float8_e4m3fn"
    codes, scales, values = _scaled(rng, n, k, dtype, block, "bfloat16")
    sizes = {"group": {"group_size": 32}, "block": {"block_structure": [16, 32]}}.get(strategy, {})
    config = compressed(f"{kind}-quantized", type=kind, num_bits=8, strategy=strategy, **sizes)
    scales = scales.reshape(1) if strategy == "tensor" else scales
    return Sample({"weight": codes, "weight_scale": scales}, config, values)


def block_fp8(rng, n, k, block=(16, 32)):
    codes, scales, values = _scaled(rng, n, k, "float8_e4m3fn", block)
    config = {"quant_method": "fp8", "weight_block_size": block, "activation_scheme": "dynamic"}
    return Sample({"weight": codes, "weight_scale_inv": scales}, config, values)


def tensor_fp8(rng, n, k, **config):
    codes, scales, values = _scaled(rng, n, k, "float8_e4m3fn", (n, k))
    return Sample({"weight": codes, "weight_scale": scales.reshape(())}, config, values)


def fbgemm_fp8(rng, n, k):
    codes, scales, values = _scaled(rng, n, k, "float8_e4m3fn", (1, k))
    return Sample({"weight": codes, "weight_scale": scales}, {"quant_method": "fbgemm_fp8"}, values)


def fp4_codes(rng, *shape):
    codes = rng.integers(0, 16, shape, "uint8")
    return codes[..., 0::2] | codes[..., 1::2] << 4, E2M1[codes]


def mxfp4(rng, n, k):
    (codes, values), scales = fp4_codes(rng, n, k), rng.integers(118, 124, (n, k // 32), "uint8")
    config = compressed("mxfp4-pack-quantized", type="float", num_bits=4, group_size=32)
    values = values * 2.0 ** (scales.repeat(32, 1) - 127.0)
    return Sample({"weight_packed": codes, "weight_scale": scales}, config, values)


def nvfp4(rng, n, k, library):
    codes, values = fp4_codes(rng, n, k)
    scales = rng.uniform(1, 448, (n, k // 16)).astype(ml_dtypes.float8_e4m3fn)
    values, scale = values * scales.astype(float).repeat(16, 1), np.float32(3e-5)
    if library == "modelopt":
        parts = {"weight": codes, "weight_scale_2": scale}
        config = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    else:
        parts = {"weight_packed": codes, "weight_global_scale": 1 / scale[None]}
        config = compressed("nvfp4-pack-quantized", type="float", num_bits=4, group_size=16)
    return Sample(parts | {"weight_scale": scales}, config, values * float(scale))


def nf4(rng, n, k):
    from mxir.formats.table import FORMATS

    codes, absmax = rng.integers(0, 16, n * k, "uint8"), _scales(rng, -(-n * k // 64), "float32")
    table = np.array(FORMATS["nf4"].table, "float32")
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float16", "shape": [n, k]}
    parts = {
        "weight": (codes[0::2] << 4 | codes[1::2])[:, None],
        "weight.absmax": absmax,
        "weight.quant_map": table,
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), "uint8"),
    }
    values = table[codes].astype(float) * absmax[np.arange(n * k) // 64]
    return Sample(
        parts, {"quant_method": "bitsandbytes", "load_in_4bit": True}, values.reshape(n, k)
    )


def _with(make, **options):
    return lambda rng, n, k: make(rng, n, k, **options)


SAMPLES = {
    **{
        f"gptq v{version} {bits} bits": _with(gptq, bits=bits, version=version)
        for version in (1, 2)
        for bits in (2, 4, 8)
    },
    "gptq symmetric": _with(gptq, sym=True),
    "gptq desc_act": _with(gptq, desc_act=True),
    "gptq desc_act, last group partial": _with(gptq, desc_act=True, group=64),
    "gptq desc_act, groups of 48": _with(gptq, desc_act=True, group=48),
    "gptq one group": _with(gptq, group=-1, desc_act=True),
    "gptq groups of 48": _with(gptq, group=48),
    "awq": awq,
    "awq one group": _with(awq, group=-1),
    "pack-quantized": packed,
    "pack-quantized 2 bits asymmetric": _with(packed, bits=2, symmetric=False),
    "pack-quantized 8 bits by channel": _with(packed, bits=8, group=-1, symmetric=False),
    "pack-quantized actorder": _with(packed, actorder="group", symmetric=False),
    **{
        f"{kind}-quantized {strategy}": _with(unpacked, kind=kind, strategy=strategy)
        for kind in ("float", "int")
        for strategy in ("tensor", "channel", "group", "block")
    },
    "mxfp4": mxfp4,
    "nvfp4": _with(nvfp4, library="compressed-tensors"),
    "modelopt nvfp4": _with(nvfp4, library="modelopt"),
    "modelopt fp8": _with(tensor_fp8, quant_method="modelopt", quant_algo="FP8"),
    "block fp8": block_fp8,
    "tensor fp8": _with(tensor_fp8, quant_method="fp8", weight_block_size=None),
    "fbgemm fp8": fbgemm_fp8,
    "nf4": nf4,
}


def save_gguf(path, tensors, architecture="llama", metadata=(), **options):
    """`tensors` has arrays, and pairs of blocks and their type. The `options` can ask for shards."""
    import gguf

    writer = gguf.GGUFWriter(path, architecture, **options)
    for name, value in dict(metadata).items():
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, value in tensors.items():
        data, type_ = value if isinstance(value, tuple) else (value, None)
        writer.add_tensor(name, data, raw_dtype=type_ and gguf.GGMLQuantizationType[type_])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
