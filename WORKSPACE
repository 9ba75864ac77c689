workspace(name = "shardline")

load("//third_party:conda.bzl", "conda_environment")

# Bazel would otherwise download rules_cc. See third_party/builtin_rules/WORKSPACE.
local_repository(
    name = "rules_cc",
    path = "third_party/builtin_rules",
)

conda_environment(name = "conda")

register_toolchains("@conda//:toolchain")
