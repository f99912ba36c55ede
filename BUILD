load("@pypi//:requirements.bzl", "all_requirements")
load("@rules_python//python:py_binary.bzl", "py_binary")
load("@rules_python//python:py_library.bzl", "py_library")
load("@rules_python//python:py_test.bzl", "py_test")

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
    deps = all_requirements,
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
    data = [
        "CHANGELOG.md",
        "README.md",
        "pyproject.toml",
    ] + glob([
        "docs/**",
        "examples/**",
        "scripts/*",
        "tests/stored/**",
    ]),
    main = "tests/__main__.py",
    deps = [":keras_resnet_lib"],
)
