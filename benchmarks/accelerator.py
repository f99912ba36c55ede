"""The builders and the batched augmentation on a GPU through Keras's JAX backend, beside keras.applications and
torchvision, in turns. It needs no TensorFlow:

    KERAS_BACKEND=jax XLA_PYTHON_CLIENT_PREALLOCATE=false python -m benchmarks.accelerator
"""

import functools
import statistics
import time

import jax
import keras
import numpy as np
import torch
import torchvision

import keras_resnet
from keras_resnet.data import strong_augmentation

BATCH, STEPS, ROUNDS = 256, 10, 5
RANDOM = np.random.default_rng(0)
PICTURES = RANDOM.integers(0, 256, (BATCH, 224, 224, 3), np.uint8)
LABELS = RANDOM.integers(0, 1000, BATCH)
TARGETS = np.eye(1000, dtype=np.float32)[LABELS]
DRAWS = RANDOM.random((BATCH, strong_augmentation.DRAWS), np.float32)


def on_cpu_and_gpu(function, *arguments):
    with jax.default_matmul_precision("highest"):
        return [
            np.asarray(jax.jit(function)(*jax.device_put(arguments, jax.devices(kind)[0]))) for kind in ("cpu", "gpu")
        ]


def print_parity():
    for name, build in {
        "ResNet50": functools.partial(keras_resnet.ResNet50, weights=None),
        "ResNet18, shortcut A": functools.partial(keras_resnet.ResNet18, weights=None, shortcut="A"),
        "CifarResNet(20), highway": functools.partial(keras_resnet.CifarResNet, shortcut="highway"),
        "ShallowResNet": keras_resnet.ShallowResNet,
    }.items():
        model = build(input_shape=(64, 64, 3), classifier_activation=None)
        state = [[each.value for each in part] for part in (model.trainable_variables, model.non_trainable_variables)]
        cpu, gpu = on_cpu_and_gpu(
            lambda *given, model=model: model.stateless_call(*given)[0], *state, np.float32(PICTURES[:4, :64, :64])
        )
        print(
            f"{name}: the GPU's logits differ from the CPU's by {np.linalg.norm(gpu - cpu) / np.linalg.norm(cpu):.1e}"
        )
    cpu, gpu = on_cpu_and_gpu(lambda *batch: strong_augmentation.augment(*batch)[0], PICTURES, TARGETS, DRAWS)
    print(f"Augmentation: {np.isclose(cpu, gpu, atol=1.01).mean():.4%} of values are within a level of the CPU's")


def keras_steps(model, augments=False):
    """Momentum on a batch that is already on the device."""

    def loss(weights, others, pictures, targets):
        logits, others = model.stateless_call(weights, others, pictures, training=True)
        return keras.losses.categorical_crossentropy(targets, logits.astype("float32"), True).mean(), others

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state, pictures, targets, draws):
        weights, others, velocities = state
        if augments:
            pictures, targets = strong_augmentation.augment(pictures, targets, draws)
        gradients, others = jax.grad(loss, has_aux=True)(weights, others, pictures.astype("float32"), targets)
        velocities = jax.tree.map(lambda velocity, gradient: 0.9 * velocity - 1e-3 * gradient, velocities, gradients)
        return jax.tree.map(jax.numpy.add, weights, velocities), others, velocities

    parts = [[each.value + 0 for each in part] for part in (model.trainable_variables, model.non_trainable_variables)]
    state, batch = [*parts, [0 * weight for weight in parts[0]]], jax.device_put((PICTURES, TARGETS, DRAWS))

    def run():
        for _ in range(STEPS):
            state[:] = step(tuple(state), *batch)
        jax.block_until_ready(state)

    return run


def augmentation_steps():
    augment, batch = jax.jit(strong_augmentation.augment), jax.device_put((PICTURES, TARGETS, DRAWS))
    return lambda: jax.block_until_ready([augment(*batch) for _ in range(STEPS)])


def torch_steps():
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9)
    pictures, labels = torch.tensor(PICTURES).cuda().permute(0, 3, 1, 2), torch.tensor(LABELS).cuda()

    def run():
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(pictures.float()), labels)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    return run


def main():
    print(jax.devices()[0].device_kind, "JAX", jax.__version__, "torch", torch.__version__)
    print_parity()
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    options = {"weights": None, "classifier_activation": None}
    ours = keras_resnet.ResNet50(**options)
    contenders = {
        "keras.applications (v1)": keras_steps(keras.applications.ResNet50(**options)),
        "keras_resnet, v1": keras_steps(ours),
        "keras_resnet, v1, with modern": keras_steps(ours, augments=True),
        "keras_resnet, v1.5": keras_steps(keras_resnet.ResNet50(variant="v1.5", **options)),
        "torchvision (v1.5), eager": torch_steps(),
        "modern alone": augmentation_steps(),
    }
    rates = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            rates[name].append(BATCH * STEPS / (time.perf_counter() - started))
    for name, (_, *own) in rates.items():
        print(f"| {name} | {statistics.median(own):,.0f} | {min(own):,.0f}-{max(own):,.0f} |")


if __name__ == "__main__":
    main()
