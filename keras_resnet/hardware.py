"""What this machine computes fastest."""

import functools
import os
from pathlib import Path

import tensorflow as tf

CPU_INFO = Path("/proc/cpuinfo")


def cpu_has_bfloat16() -> bool:
    """Whether oneDNN will use bfloat16 instructions. Emulating them is slower than float32."""
    capped_at = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    allowed = any(word in capped_at for word in ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10"))
    enabled = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() not in ("0", "false")
    return allowed and enabled and _cpu_has("avx512_bf16")


def cpu_has_amx() -> bool:
    return _cpu_has("amx_bf16")


def _cpu_has(flag: str) -> bool:
    return flag in _words_in(CPU_INFO)


@functools.cache
def _words_in(path: Path) -> frozenset[str]:
    return frozenset(path.read_text().split() if path.exists() else ())


def gpu_precision() -> str:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    generation = min(device.get("compute_capability", (0, 0))[0] for device in details)
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
