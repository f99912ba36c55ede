"""What is compared with what. In each case, the first contender is the baseline."""

from typing import NamedTuple

PHOTOS, SCRATCH = {"photos": None}, {"scratch": None}
DEFAULT_WEIGHTS = "resnet50.a1_in1k"
MODELS = ("resnet18", "resnet34", "resnet50", "resnet50d", "resnet101", "resnet152")
GIGA_MULTIPLY_ADDS = {20: 0.0406, 110: 0.2529, 34: 3.664, 50: 3.858, 152: 11.282}  # At 32 or 224 pixels.


class Case(NamedTuple):
    contenders: dict[str, tuple[str, dict]]  # (function, arguments) by name. The runner fills in folders.
    unit: str = "images/s"
    gigaflops_per_image: float | None = None
    settle: float = 0.0  # Seconds at a round's start that are not counted.
    fresh_process: bool = False


def training(depth, size, batch, compiled=False, replicas=None):
    shape = {"depth": depth, "size": size, "batch": batch}
    contenders = {
        "stock Keras": ("stock.fit", {**shape, "replicas": replicas}),
        "keras_resnet train": ("ours.train", {**shape, **PHOTOS, **SCRATCH, "replicas": replicas}),
        "torch eager": ("peers.train", shape),
    }
    if compiled:
        contenders["torch.compile"] = ("peers.train", {**shape, "compiled": True})
    area = 1 if size == 32 else (size / 224) ** 2
    return Case(contenders, gigaflops_per_image=6 * GIGA_MULTIPLY_ADDS[depth] * area)


def fitting(depth, size, batch):
    return Case(
        {
            f"{name} fit, {policy}": (function, {"depth": depth, "size": size, "batch": batch, "policy": policy})
            for policy in ("float32", "mixed_bfloat16")
            for name, function in (("stock Keras", "stock.fit"), ("keras_resnet", "ours.fit"))
        }
    )


def serving(batch):
    common = {"batch": batch, **SCRATCH}
    contenders = {
        "keras.applications export": ("stock.exported", common),
        "keras_resnet float32": ("ours.pixels", common),
        "keras_resnet float32, v1.5": ("ours.pixels", {**common, "variant": "v1.5"}),
        "keras_resnet bfloat16": ("ours.pixels", {**common, "precision": "bfloat16"}),
        "ONNX Runtime float32": ("peers.onnx_runtime", common),
        "OpenVINO": ("peers.open_vino", common),
    }
    return Case(contenders, gigaflops_per_image=2 * GIGA_MULTIPLY_ADDS[50])


def export_of(name, *flags):
    return {"export": [f"--weights=hf://timm/{name}", *flags]}


def serving_int8(batch, name=DEFAULT_WEIGHTS, shape=(224, 224)):
    flags, common = ["--precision=int8", "--image_size={}x{}".format(*shape)], {"batch": batch, "shape": shape}
    onnx = {**common, **export_of(name, *flags, "--format=onnx")}
    return Case(
        {
            "OpenVINO, int8 by NNCF": ("peers.open_vino_int8", {**common, "name": name, **PHOTOS}),
            "keras_resnet SavedModel": ("sessions.pixels", {**common, **export_of(name, *flags)}),
            "keras_resnet ONNX, in ONNX Runtime": ("peers.our_file_in_onnx_runtime", onnx),
            "keras_resnet ONNX, in OpenVINO": ("peers.our_file_in_open_vino", onnx),
        }
    )


def sessions(batch):
    int8 = {"batch": batch, **export_of(DEFAULT_WEIGHTS, "--precision=int8", "--image_size=224x224")}
    return Case(
        {
            "int8 pixels": ("sessions.pixels", int8),
            "int8 serving_default": ("sessions.serving_default", {**int8, **PHOTOS}),
            "float32 pixels": ("sessions.pixels", {"batch": batch, **export_of(DEFAULT_WEIGHTS)}),
        }
    )


def second_calls(depth):
    forms = ("network", "path", "bytes", "array")
    return Case({form: ("ours.second_call", {"depth": depth, "form": form, **PHOTOS}) for form in forms})


INPUT = {"batch": 32, **PHOTOS}
MAIN = {
    "matmul": Case({dtype: ("stock.matmul", {"dtype": dtype}) for dtype in ("float32", "bfloat16")}, "GFLOP/s"),
    "train-20": training(20, 32, 128, compiled=True),
    "train-50": training(50, 224, 16, compiled=True),
    "fit-20": fitting(20, 32, 128),
    "fit-50": fitting(50, 224, 16),
    "serve-1": serving(1),
    "serve-16": serving(16),
    "int8-1": serving_int8(1),
    "int8-16": serving_int8(16),
    "sessions-16": sessions(16),
    "one-photo": Case(
        {
            "A timm script": ("peers.one_photo", {"name": DEFAULT_WEIGHTS, **PHOTOS}),
            "keras-resnet predict": ("commands.one_photo", {"name": DEFAULT_WEIGHTS, **PHOTOS}),
        },
        "per second",
        fresh_process=True,
    ),
    "export": Case(
        {"keras-resnet export": ("commands.export", {"name": DEFAULT_WEIGHTS, **SCRATCH})},
        "per second",
        fresh_process=True,
    ),
    "files": Case(
        {
            "pixels": ("ours.pixels", {"batch": 16, **SCRATCH}),
            "serving_default": ("ours.serving_default", {"batch": 16, **PHOTOS, **SCRATCH}),
            "predict": ("ours.predict", {"batch": 16, **PHOTOS}),
            "evaluate": ("ours.evaluate", {"batch": 16, **PHOTOS}),
        }
    ),
    "predictor-50": second_calls(50),
    "predictor-18": second_calls(18),
    "input": Case(
        {
            "Keras folder loader": ("stock.input_pipeline", INPUT),
            "keras_resnet": ("ours.input_pipeline", INPUT),
            "torch DataLoader": ("peers.input_pipeline", INPUT),
            "keras_resnet, modern": ("ours.input_pipeline", {**INPUT, "augment": "modern"}),
        },
        settle=0.7,
    ),
    "records": Case(
        {"A folder": ("ours.input_pipeline", INPUT), "TFRecords": ("ours.input_pipeline", {**INPUT, **SCRATCH})},
        settle=0.7,
    ),
    "first-prediction": Case(
        {"keras.applications": ("stock.first_prediction", {}), "keras_resnet": ("ours.first_prediction", {})},
        "per second",
        fresh_process=True,
    ),
}
UNTUNED = {
    "train-110": training(110, 32, 128),
    "train-34-160px-batch64": training(34, 160, 64),
    "train-152-160px-batch8": training(152, 160, 8),
    "train-20-two-replicas": training(20, 32, 128, replicas=2),
    "models": Case({name: ("ours.network", {"name": name, "batch": 8}) for name in MODELS}),
    "int8-4": serving_int8(4),
    "int8-resnet18": serving_int8(4, "resnet18.a1_in1k"),
    "int8-resnet50d-160x288": serving_int8(4, "resnet50d.ra2_in1k", (160, 288)),
}
CASES = MAIN | UNTUNED
