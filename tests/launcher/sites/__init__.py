"""Real places to launch jobs in, each started by the tests within `tools/cluster_sandbox`."""
