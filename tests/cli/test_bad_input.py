"""Each mistake gets one message that names its cause, and exit code 2."""

import pytest

from tests.cluster.harness import PROGRAMS, Process, wait_until

TRAIN = ["train", "graphsage"]
DEMO = [*TRAIN, "--data", "demo"]
PGL = {"PADDLE_PSERVERS": "127.0.0.1", "PADDLE_TRAINERS_NUM": 1}
NO_PSERVERS = {"PADDLE_TRAINERS_NUM": 2, "PADDLE_TRAINER_ID": 0}
FILES = {
    "labels.csv": "id,label\n1,a\n2,b\n3,a\n",
    "unknown.csv": "1,2\n2,9\n",
    "cut.csv": "1,2\n2,3\n3",
    "typo.yaml": "lr: 0.1\nhiden_size: 4\n",
}


def graph(edges):
    return [*TRAIN, "--edges", edges, "--labels", "labels.csv"]


@pytest.fixture(autouse=True)
def files(lab):
    for name, text in FILES.items():
        (lab.folder / name).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (DEMO, PGL | {"TRAINING_ROLE": "PSEVER"}, "TRAINING_ROLE=PSEVER: expected PSERVER or"),
        (DEMO, PGL | {"PADDLE_PORT": "99999"}, "PADDLE_PORT=99999: expected a port"),
        (["pserver"], PGL | {"PADDLE_PORT": "http"}, "PADDLE_PORT=http: expected a port"),
        (["pserver"], {}, "set PADDLE_PSERVERS_IP_PORT_LIST or PADDLE_PSERVERS"),
        (DEMO, NO_PSERVERS, "nowhere to meet: name pservers, or set MASTER_ADDR"),
        ([*DEMO, "--mode", "sync"], NO_PSERVERS, "--mode sync needs pservers"),
        ([*DEMO, "--graph_store", "servers"], NO_PSERVERS, "needs a job with pservers"),
        (DEMO, {"RANK": 2, "WORLD_SIZE": 2}, "RANK=2: expected this process's index"),
        ([*DEMO, "--mode", "geo", "--sync_batch_norm"], {}, "needs --mode sync, allreduce or"),
        ([*DEMO, "--mode", "sync", "--merge_steps", 2], {}, "--merge_steps needs --mode async"),
        ([*DEMO, "--lr_decay", "piecewise"], {}, "needs ascending --lr_boundaries"),
        ([*DEMO, "--lr_boundaries", "5,9"], {}, "--lr_boundaries needs --lr_decay piecewise"),
        ([*DEMO, "--lr_decay", "cosine", "--warmup_steps", 999], {}, "needs more steps than"),
        (
            [*DEMO, "-c", "typo.yaml"],
            {},
            "yaml:2: unknown key 'hiden_size'; did you mean hidden_size",
        ),
        ([*DEMO, "-c", "absent.yaml"], {}, "cannot read absent.yaml: No such file"),
        ([*DEMO, "--epoch", 1], {}, "unknown flag --epoch; did you mean --epochs?"),
        ([*DEMO, "--device", "cuda"], {}, "--device cuda: "),
        ([*DEMO, "--num_class", 3], {}, "num_class is 3, but the graph has 6 classes"),
        ([*DEMO, "--resume", "absent"], {}, "no checkpoint at absent"),
        ([*DEMO, "--warm_start_from_dir", "model"], {}, "no checkpoint at model"),
        (
            [*DEMO, "--warm_start_from_dir", "a.pdparams"],
            {},
            "a.pdparams is in another framework's",
        ),
        ([*DEMO, "--output", "labels.csv/x"], {}, "cannot create the folder labels.csv/x"),
        ([*TRAIN, "--data", "absent"], {}, "cannot read absent: No such file"),
        (graph("cut.csv"), {}, "cut.csv:3: expected 2 columns but found 1; is the file cut short?"),
        (
            graph("unknown.csv"),
            {},
            "unknown.csv:2: node '9' is not among the 3 nodes of labels.csv",
        ),
        (TRAIN, {}, "name a graph with --data"),
        (["train", "sage"], {}, "unknown model 'sage'; the models are: graphsage"),
        (["predict", "graphsage"], {}, "name a folder for the predictions"),
        (["predict", "minkunet", "--data", "demo"], {}, "name a folder for the predictions"),
        (["trian"], {}, "unknown command 'trian'"),
        (
            ["launch", "--trainers", 0, "--", "true"],
            {},
            "--trainers 0 needs --servers",
        ),
        (["launch", "--", "no-such-program"], {}, "cannot run no-such-program: No such file"),
    ],
)
def test_a_mistake_is_named(lab, arguments, variables, message):
    assert message in lab.shardline(*arguments, **variables).refusal()


def test_a_launched_job_shows_a_mistake_once(lab):
    job = lab.launch(2, 2, "shardline", *graph("unknown.csv"))
    assert job.wait() == 2
    assert job.log.count("shardline: error:") == job.log.count("node '9' is not among") == 1


def test_a_trainer_with_bad_input_tells_a_pserver_that_is_waiting(lab):
    job = lab.job()
    pserver = job.start_pserver(0)
    wait_until(lambda: pserver.log, "the pserver is up")
    Process(lab, [PROGRAMS / "shardline", *graph("cut.csv")], job.role("TRAINER")).refusal()
    assert "trainer 0 failed: cut.csv:3" in pserver.refusal()


def test_trainers_that_would_share_out_the_data_differently_are_stopped(lab):
    command = 'exec shardline train graphsage --data demo --seed "${PADDLE_TRAINER_ID:-0}"'
    job = lab.launch(1, 2, "sh", "-c", command)
    assert job.wait() == 2
    assert "trainer 0 has seed 0, but trainer 1 has seed 1" in job.log


@pytest.mark.parametrize(
    ("arguments", "own", "foreign"),
    [
        (TRAIN, "--embedding_dim  (default 64)", "--servers"),
        (["eval", "graphsage"], "--checkpoint", "--lr"),
        (["launch"], "--trainers", "--batch_size"),
        (["pserver"], "--push_buffer_mb", "--data"),
        (["inspect"], "--edges", "--epochs"),
        (["train", "minkunet"], "--batch_size  (default 4)", "--embedding_dim"),
        (["predict", "minkunet"], "--output", "--lr"),
        (["train", "bmn"], "Example: shardline train bmn --data", "graphsage"),
        (["predict", "psenet"], "Example: shardline predict psenet --checkpoint", "minkunet"),
        (["voxelize"], "--max_points", "--checkpoint"),
    ],
)
def test_help_lists_a_commands_own_flags(lab, arguments, own, foreign):
    process = lab.shardline(*arguments, "--help")
    assert process.wait() == 0
    assert own in process.output
    assert foreign not in process.output
