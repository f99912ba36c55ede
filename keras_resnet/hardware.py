"""What this machine computes fastest. TensorFlow is imported late, because some of this is asked before it starts."""

import functools
import os
from pathlib import Path

from keras_resnet.console import log

CPU_INFO = Path("/proc/cpuinfo")
ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


def onednn_wins() -> bool:
    """On Linux, TensorFlow turns oneDNN on only with VNNI, BF16 or AMX, though it doubles the rate from AVX2 on."""
    return _cpu_has("avx2")


def onednn_is_on() -> bool:
    from tensorflow.python.util import _pywrap_util_port

    return _pywrap_util_port.IsMklEnabled()


@functools.cache
def advise_on_onednn() -> None:
    """Say once if TensorFlow started before this package could turn oneDNN on."""
    if onednn_wins() and ONEDNN not in os.environ and not onednn_is_on():
        log.warning(
            "TensorFlow started with oneDNN off, which can halve the speed on this CPU. "
            f"Import keras_resnet before keras and tensorflow, or set {ONEDNN}=1."
        )


def cpu_has_bfloat16() -> bool:
    """Whether oneDNN will use bfloat16 instructions. Emulating them is slower than float32."""
    capped_at = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    allowed = any(word in capped_at for word in ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10"))
    return allowed and _cpu_has("avx512_bf16") and onednn_is_on()


def cpu_has_amx() -> bool:
    return _cpu_has("amx_bf16")


def _cpu_has(flag: str) -> bool:
    return flag in _words_in(CPU_INFO)


@functools.cache
def _words_in(path: Path) -> frozenset[str]:
    return frozenset(path.read_text().split() if path.exists() else ())


def gpu_precision() -> str:
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    generation = min(device.get("compute_capability", (0, 0))[0] for device in details)
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
