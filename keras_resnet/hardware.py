"""What this machine computes fastest. TensorFlow is imported late, because some of this is asked before it starts."""

import contextlib
import functools
import os
import platform
import re
import shutil
import subprocess
import sys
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
    return _onednn_may_use("BF16", "FP16", "AMX") and _cpu_has("avx512_bf16") and onednn_is_on()


def onednn_lacks_avx512() -> bool:
    return _cpu_has("avx2") and not (_cpu_has("avx512f") and _onednn_may_use("AVX512")) and onednn_is_on()


def stalls_on_single_images() -> bool:
    import tensorflow as tf

    return onednn_lacks_avx512() and not tf.config.get_visible_devices("GPU")


def _onednn_may_use(*instructions: str) -> bool:
    capped_at = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    return any(word in capped_at for word in ("DEFAULT", "ALL", "AVX10", *instructions))


def cpu_has_amx() -> bool:
    return _cpu_has("amx_bf16")


def _cpu_has(flag: str) -> bool:
    return flag in _words_in(CPU_INFO)


@functools.cache
def _words_in(path: Path) -> frozenset[str]:
    return frozenset(path.read_text().split() if path.exists() else ())


def describe_devices(kind: str) -> str:
    import tensorflow as tf

    if kind == "GPU":
        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return ", ".join(f"GPU:{number} {each.get('device_name', '')}" for number, each in enumerate(details))
    name = re.search(r"model name\s*: (.*)", CPU_INFO.read_text()) if CPU_INFO.exists() else None
    return f"CPU, {name[1] if name else platform.machine()}, {os.cpu_count()} threads"


def advise_on_idle_gpus() -> None:
    """TensorFlow says that it lacks CUDA's libraries only in a log that the command hides."""
    import tensorflow as tf

    program = shutil.which("nvidia-smi")
    if not program or tf.config.list_physical_devices("GPU") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=10).stdout
        if found := re.search(r"(?m)^GPU \d+: (.*?)( \(UUID.*)?$", listing):
            where = "On Windows, it can only under WSL2. There, in" if sys.platform == "win32" else "In"
            log.warning(
                f"TensorFlow cannot use this machine's GPU ({found[1]}), so this runs on the CPU. "
                f'{where} the project\'s folder: pip install ".[cuda]"'
            )


def gpu_memory() -> int | None:
    """The bytes that TensorFlow may take on the smallest GPU."""
    from tensorflow.python.client.device_lib import list_local_devices

    return min((device.memory_limit for device in list_local_devices() if device.device_type == "GPU"), default=None)


def gpu_precision() -> str:
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    generation = min(device.get("compute_capability", (0, 0))[0] for device in details)
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
