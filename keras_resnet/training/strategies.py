"""Where and how a run computes: strategy, replicas, precision and XLA. None of it changes the recipe."""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf
from keras.src.trainers.trainer import model_supports_jit

from keras_resnet import hardware
from keras_resnet.console import log
from keras_resnet.data.streams import as_written
from keras_resnet.errors import InputError, RunStopped, require_choice, require_count
from keras_resnet.models.overrides import POLICIES, overriding

STRATEGIES = ("auto", "single", "mirrored", "multi_worker")
PRECISIONS = ("auto", *POLICIES)
XLA_MODES = ("auto", "on", "off")
MAX_CPU_REPLICAS = 64

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Execution:
    strategy: tf.distribute.Strategy
    strategy_name: str = "single"
    device: str = "CPU"
    precision: str = "float32"
    xla: bool = False
    accumulate: int = 1
    sync_bn: bool = False
    worker: int = 0
    workers: int = 1
    insists_on_xla: bool = False
    reasons: tuple[str, ...] = ()  # Why each `auto` came out as it did.

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def inference_precision(self) -> str:
        """For frozen features. Without a loss to scale, float16 is not safe."""
        return "bfloat16" if self.precision == "bfloat16" else "float32"

    def settings(self) -> dict[str, Any]:
        names = ("device", "replicas", "workers", "precision", "xla", "accumulate", "sync_bn")
        return {"strategy": self.strategy_name, **{name: getattr(self, name) for name in names}}

    def require_divisible(self, batch_size: int) -> None:
        parts = self.replicas * self.accumulate
        if batch_size % parts:
            raise InputError(
                f"A batch of {batch_size} does not divide among {self.replicas} replica(s) with "
                f"accumulate={self.accumulate}. Pass a batch_size that is a multiple of {parts}, such as "
                f"{max(1, batch_size // parts) * parts}."
            )

    def suited_to(self, model: keras.Model) -> "Execution":
        if not self.xla or model_supports_jit(model):
            return self
        layers = [type(layer).__name__ for layer in model._flatten_layers() if not layer.supports_jit]
        obstacle = f"the layer {layers[0]}" if layers else "this set-up, such as op determinism"
        if self.insists_on_xla and layers:
            raise InputError(f"XLA cannot compile {obstacle}. Pass xla='auto', or pass that layer as augment=.")
        if self.insists_on_xla:
            return self
        reasons = (*(reason for reason in self.reasons if "XLA" not in reason), f"XLA is off, because of {obstacle}.")
        return dataclasses.replace(self, xla=False, reasons=reasons)

    @contextlib.contextmanager
    def distributing(self, model: keras.Model) -> Iterator[None]:
        """Give the model's variables a copy on each replica, however and wherever it was built."""
        originals = [(variable, variable.value) for variable in model.variables]
        if self.strategy_name == "single" and not any(hasattr(value, "values") for _, value in originals):
            yield
            return
        with contextlib.ExitStack() as stack:
            for name in ("predict_function", "test_function"):  # A callback's calls must see the new variables.
                stack.enter_context(overriding([model], name, None))
            try:
                with self.strategy.scope():
                    for variable, _ in originals:
                        variable._initialize(variable.numpy())
                yield
                for variable, original in originals:
                    original.assign(variable.numpy())
            finally:
                for variable, original in originals:
                    variable._value = original

    def share(self, batch: tf.Tensor) -> Any:
        """Split this worker's batch among its replicas."""
        local = self.replicas // self.workers
        with tf.device("CPU"):
            parts = tf.split(batch, local)
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: parts[context.replica_id_in_sync_group % local]
        )

    def prefetched(self, batches: tf.data.Dataset) -> Iterator[list[Any]]:
        """Each of this worker's endless batches as its `accumulate` parts, which are already on their replicas."""
        count = self.accumulate * (self.replicas // self.workers)

        def divided(*batch: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(tf.reshape(tensor, [count, tensor.shape[0] // count, *tensor.shape[1:]]) for tensor in batch)

        shares = batches if count == 1 else batches.map(as_written(divided)).unbatch()
        # Unless it knows that there is no end, TensorFlow asks every replica at every step whether it has a batch.
        shares = shares.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
        if self.replicas > 1:
            options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=self.accumulate)
            shares = self.strategy.distribute_datasets_from_function(lambda _: shares, options)
        elif self.device == "GPU":
            shares = shares.apply(tf.data.experimental.prefetch_to_device("GPU:0", self.accumulate + 1))
        parts = iter(shares)
        while True:
            yield [next(parts) for _ in range(self.accumulate)]

    def first(self, value: Any) -> tf.Tensor:
        """This worker's copy of a value that all replicas agree on."""
        return self.strategy.experimental_local_results(value)[0]

    def on_chief(self, work: Callable[[], Result]) -> Result | None:
        """Do something on the chief alone. The others wait for it, and stop too if it fails."""
        try:
            result = work() if self.is_chief else None
        except Exception:
            self.anyone(True)
            raise
        if self.anyone(False):
            raise RunStopped("The chief worker stopped the job. Its log says why.")
        return result

    def chief_first(self, work: Callable[[], Result]) -> Result | None:
        """Do something on every worker, the others only once the chief has."""
        result = self.on_chief(work)
        return result if self.is_chief else work()

    def anyone(self, holds: bool) -> bool:
        """Whether this holds on any worker."""
        if self.workers == 1:
            return bool(holds)
        flags = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant(float(holds)))
        return bool(self.strategy.reduce("SUM", flags, axis=None) > 0)


def resolve_execution(
    strategy: str,
    replicas: int | None,
    precision: str,
    xla: str | bool,
    accumulate: int | None,
    sync_bn: bool | None,
    repeated: dict[str, Any] | None = None,
) -> Execution:
    """Call this before any other TensorFlow work: devices and clusters cannot be set up afterwards.

    `repeated` has the settings of a run that this one repeats.
    """
    repeated = repeated or {}
    accumulate = repeated.get("accumulate", 1) if accumulate is None else accumulate
    sync_bn = repeated.get("sync_bn", False) if sync_bn is None else sync_bn
    xla = ("off", "on")[xla] if isinstance(xla, bool) else xla
    require_choice("strategy", strategy, STRATEGIES)
    require_choice("precision", precision, PRECISIONS)
    require_choice("xla", xla, XLA_MODES)
    require_count("accumulate", accumulate)
    gpus = 0 if replicas else len(tf.config.get_visible_devices("GPU"))
    reasons = []
    if strategy == "auto":
        several = max(gpus, replicas or 1) > 1
        strategy = "multi_worker" if os.environ.get("TF_CONFIG") else "mirrored" if several else "single"
    if replicas is not None:
        require_count("replicas", replicas)
        if replicas > MAX_CPU_REPLICAS or (replicas > 1 and strategy == "single"):
            raise InputError(
                f"replicas={replicas} needs strategy 'mirrored' or 'multi_worker', and at most {MAX_CPU_REPLICAS}."
            )
    worker, workers = _place_in_cluster() if strategy == "multi_worker" else (0, 1)
    if strategy == "multi_worker" and (replicas or 1) > 1:
        raise InputError("Each worker has one replica per GPU, or one on its CPU. Drop replicas.")
    if workers > 1:
        log.info("This is worker %d. Waiting for all %d workers in TF_CONFIG to start.", worker, workers)
    scope = _create_strategy(strategy, replicas, gpus)

    use_xla = xla == "on" or (xla == "auto" and gpus > 0)
    sync_bn = sync_bn and scope.num_replicas_in_sync > 1
    if use_xla and sync_bn:
        use_xla = False
        reasons.append("XLA is off, because synchronised BN all-reduces inside the forward pass.")
    elif xla == "auto":
        reasons.append("XLA is on, as it is faster on GPUs." if gpus else "XLA is off, as it is slower on CPUs.")
    device = "GPU" if gpus else "CPU"
    if precision == "auto" and repeated.get("device") == device:
        precision = repeated["precision"]
    elif precision == "auto":
        fast_cpu = hardware.cpu_has_bfloat16() and not use_xla
        precision = hardware.gpu_precision() if gpus else "bfloat16" if fast_cpu else "float32"
        reasons.append(f"Precision is {precision}, the fastest for this {device}.")
    hardware.advise_on_onednn()
    if not replicas:
        hardware.advise_on_idle_gpus()
    return Execution(
        scope, strategy, device, precision, use_xla, accumulate, sync_bn, worker, workers, xla == "on", tuple(reasons)
    )


def _create_strategy(name: str, replicas: int | None, gpus: int) -> tf.distribute.Strategy:
    if name == "single":
        return tf.distribute.OneDeviceStrategy("CPU:0") if replicas else tf.distribute.get_strategy()
    try:
        if name == "multi_worker":
            ways = tf.distribute.experimental.CommunicationImplementation
            way = ways.NCCL if gpus and sys.platform == "linux" else ways.AUTO  # AUTO goes through the host.
            options = tf.distribute.experimental.CommunicationOptions(implementation=way)
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        if replicas is None:
            return tf.distribute.MirroredStrategy()
        cpu = tf.config.list_physical_devices("CPU")[0]
        if len(tf.config.get_logical_device_configuration(cpu) or [cpu]) < replicas:
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * replicas)
    except RuntimeError as error:
        raise InputError(
            f"TensorFlow has already started, so it cannot set up devices for strategy={name!r}. "
            "Call train first in a new process, and pass model as a name or a function."
        ) from error
    devices = [f"CPU:{number}" for number in range(replicas)]
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def _place_in_cluster() -> tuple[int, int]:
    """This process's number, with the chief as 0, and the number of processes."""
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        members = [(job, index) for job in ("chief", "worker") for index in range(len(cluster.get(job, ())))]
        return members.index((task["type"], int(task["index"]))), len(members)
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            'multi_worker needs TF_CONFIG like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            f'"task": {{"type": "worker", "index": 0}}}}; got {os.environ.get("TF_CONFIG")!r}.'
        ) from error
