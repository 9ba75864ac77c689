"""Job files, host files and dry runs, which need no scheduler."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.cluster.harness import PROGRAMS, ROOT, Process
from tests.launcher.jobs import TEXTS

EXAMPLE = ROOT / "examples/job.yaml"


def dry_run(launch, *arguments, **variables):
    job = launch("--dry_run", *arguments, **variables)
    assert job.wait() == 0, job.log
    return job.output


def test_the_script_runs_the_example_and_a_flag_beats_the_file(lab):
    # In a checkout of its own, whose tools/shardline has nothing to build.
    for folder in ("launcher", "tools"):
        (lab.folder / folder).mkdir()
    shutil.copy(ROOT / "launcher/submit.sh", lab.folder / "launcher")
    (lab.folder / "tools/shardline").symlink_to(PROGRAMS / "shardline")
    job = Process(lab, ["launcher/submit.sh", EXAMPLE, "--servers=1", "--output=mine"], {})
    assert job.result()["checkpoint"] == "mine/step-150"
    assert "1 pserver and 2 trainers" in job.log


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("server: 2", "job.yaml:2: unknown key 'server'; did you mean servers?"),
        ("trainers: [1", "job.yaml:3: it is not YAML at column 1: end of sequence"),
        ("trainer_memory: 16", "job.yaml: trainer_memory: expected a size such as"),
        ("env: {1A: b}", "job.yaml: env: '1A' is not a name"),
        ("env: [UNSET_HERE]", "UNSET_HERE has no value"),
        ("env: {SHARDLINE_TOKEN: abc}", "set SHARDLINE_TOKEN in the environment"),
        ('env: {A: "\\0"}', "env has a null character"),
        ("id: ../up", "id: expected up to 40"),
        ("backend: ssh\nhosts: absent.txt", "cannot read absent.txt"),
        ("backend: k8s", "--image"),
        ('backend: slurm\npartition: "a\\n#SBATCH --x"', "an option for sbatch is one line"),
        ("workdir: absent", "no folder absent"),
    ],
)
def test_a_bad_job_file_is_refused_by_name(lab, local, text, message):
    (lab.folder / "job.yaml").write_text(f"command: [printenv]\n{text}\n")
    assert message in local("job.yaml").refusal()


def test_a_command_in_one_string_is_not_guessed_at(lab, local):
    (lab.folder / "job.yaml").write_text("command: shardline train graphsage\n")
    assert "write it as a list" in local("job.yaml").refusal()


@pytest.mark.parametrize(
    ("backend", "tool"), [("slurm", "sbatch"), ("k8s", "kubectl"), ("ssh", "ssh")]
)
def test_a_missing_tool_is_named(lab, local, backend, tool):
    (lab.folder / "hosts").write_text("localhost\n")
    flags = ["--backend", backend, "--image=i", "--hosts=hosts"]
    assert (
        f"cannot run {tool}: No such file" in local(*flags, "--", "true", PATH=lab.folder).refusal()
    )


def test_hosts_are_filled_by_their_roles_and_slots(lab, stand_in_ssh):
    (lab.folder / "hosts").write_bytes(
        "# title\r\nme@a role=pserver address=10.0.0.1\r\n\r\n"
        "b\tSlots=1 address=10.0.0.2  # small\r\nc role=trainer ssh_port=2222\r\n".encode("utf-16")
    )
    flags = ["--servers=3", "--trainers=4", "--port=7000", "--env=KEY", "--tls"]
    text = dry_run(stand_in_ssh, "--backend=ssh", "--hosts=hosts", *flags, "--", "true", KEY="mine")
    assert re.findall(r" -- (\S+) bash", text) == ["me@a", "me@a", "b", "b", "c", "c", "c"]
    assert re.findall(r"PADDLE_LOCAL_RANK=(\d)", text) == list("0100012")
    assert text.count("-p2222") == 3
    assert text.count("LIST=10.0.0.1:7000,10.0.0.1:7001,10.0.0.2:7000\n") == 7
    assert not re.search("mine|PRIVATE|[0-9a-f]{64}", text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-oProxyCommand=x", "hosts:2: '-oProxyCommand=x' is not"),
        ("a:4", "hosts:2: in 'a:4' the number could be a port or a count"),
        ("a b", "hosts:2: expected one host on a line"),
        ("a slots=1", "the hosts have room for 1 of the 2 trainers"),
        ("", "hosts lists no hosts"),
    ],
)
def test_a_bad_host_file_is_refused_by_line(lab, stand_in_ssh, line, message):
    (lab.folder / "hosts").write_text(f"# hosts\n{line}\n")
    assert message in stand_in_ssh.start(0, 2, "true").refusal()


def test_bash_reads_the_batch_scripts_text_as_it_was_given(lab, local):
    script = dry_run(local, EXAMPLE, "--backend=slurm", "--env=KEY", "--", *TEXTS, KEY="mine")
    assert "\r" not in script
    assert "mine" not in script
    start = script.replace(f"\nexec {PROGRAMS.resolve()}", "\nprintf '%s\\0' ")
    subprocess.run(["bash", "-c", start], check=True)
    (printed,) = (path.read_bytes() for path in lab.folder.glob("logs/*/*.out"))
    assert printed.decode().split("\0")[-len(TEXTS) - 1 : -1] == TEXTS


def test_yaml_reads_the_manifests_text_as_it_was_given(local):
    flags = [EXAMPLE, "--backend=k8s", "--image=i", "--env=KEY", "--tls"]
    text = dry_run(local, *flags, "--", *TEXTS, KEY="mine")
    assert not re.search("mine|PRIVATE|[0-9a-f]{64}", text)
    objects = list(yaml.safe_load_all(text))
    kinds = ["Secret", "Service", "PersistentVolumeClaim", "Job", "Job"]
    assert [item["kind"] for item in objects] == kinds
    (container,) = objects[-1]["spec"]["template"]["spec"]["containers"]
    assert container["command"] == [text.replace("$", "$$") for text in TEXTS]
    assert "only UTF-8" in local(*flags, "--", "\udcff", KEY="mine").refusal()


def test_jobs_are_listed_and_a_record_of_a_later_format_is_refused(lab, local):
    assert local.start(0, 1, "true", flags=["--id=first"]).wait() == 0
    assert [job["id"] for job in local("status", "--json").result()["jobs"]] == ["first"]
    assert "there is no job 'other'" in local("stop", "other").refusal()
    assert "trainer.N below 1" in local("logs", "first", "--process=trainer.1").refusal()
    (path,) = lab.folder.rglob("jobs/first.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert "from a later version" in local("status", "first").refusal()
