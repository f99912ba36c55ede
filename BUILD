# Python packages come from the environment: pip-install the project's dependencies first.
load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

py_library(
    name = "keras_resnet_lib",
    srcs = glob(["keras_resnet/**/*.py"]),
    data = glob([
        "keras_resnet/data/sample/*",
        "keras_resnet/reports/*.html",
        "keras_resnet/weights/*.txt",
    ]),
    imports = ["."],
    visibility = ["//visibility:public"],
)

py_binary(
    name = "keras-resnet",
    srcs = ["keras_resnet/__main__.py"],
    main = "keras_resnet/__main__.py",
    deps = [":keras_resnet_lib"],
)

py_binary(
    name = "train",
    srcs = ["examples/train.py"],
    main = "examples/train.py",
    deps = [":keras_resnet_lib"],
)

py_test(
    name = "unit_tests",
    size = "large",
    srcs = glob(["tests/**/*.py"]),
    data = ["pyproject.toml"] + glob([
        "docs/*.md",
        "examples/**",
        "tests/stored/**",
    ]),
    main = "tests/__main__.py",
    deps = [":keras_resnet_lib"],
)
