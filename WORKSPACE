# For Bazel 6 and older. Later releases read MODULE.bazel.
workspace(name = "keras_resnet_v1")

load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")

git_repository(
    name = "rules_python",
    remote = "https://github.com/bazelbuild/rules_python.git",
    tag = "0.4.0",
)
