"""Each command explains itself, and only itself."""

import re

import pytest

OWN_FLAGS = {
    "graphsage": "--graphsage_type",
    "minkunet": "--voxel_size",
    "bmn": "--feat_dim",
    "psenet": "--train_size",
}
COMMANDS = [
    "score icdar",
    "score activitynet",
    "launch",
    "launch status",
    "launch logs",
    "launch stop",
]
COMMANDS += ["pserver", "status", "export", "voxelize", "inspect"]
COMMANDS += [f"{verb} {model}" for verb in ("train", "eval", "predict") for model in OWN_FLAGS]
COMMANDS.remove("predict graphsage")


def output_of(lab, *arguments):
    process = lab.shardline(*arguments)
    assert process.wait() == 0, process.log
    return process.output


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_commands_own_flags(lab, command):
    verb, *subject = command.split()
    text = output_of(lab, verb, *subject, "--help")
    assert text.startswith(f"Usage: shardline {verb}")
    assert re.search(r"^Example: .*shardline", text, re.M)
    flags = set(re.findall(r"^  (--\w+)", text, re.M))
    assert ("--epochs" in flags) == (verb == "train")
    assert ("--truth" in flags) == (verb == "score")
    if subject and subject[0] in OWN_FLAGS:
        assert flags & {*OWN_FLAGS.values()} == {OWN_FLAGS[subject[0]]}
        assert re.search(r"--batch_size.*\(default \d+\)", text)


def test_the_version_is_printed(lab):
    assert re.fullmatch(r"shardline \d+\.\d+\.\d+\n", output_of(lab, "--version"))
