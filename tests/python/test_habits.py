"""PyTorch's habits in one process: those that need more than a twin, and those that are refused."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import shardline
from shardline import optim, sparse
from tests.python.jobs import PYTHON

IDS = torch.arange(5)


def network(**settings):
    torch.manual_seed(0)
    return nn.Sequential(shardline.nn.Embedding("e", 2, init_range=1, **settings), nn.Linear(2, 1))


def twin_of(model):
    rows = nn.Embedding.from_pretrained(model[0](IDS).detach(), freeze=False)
    return nn.Sequential(rows, copy.deepcopy(model[1]))


def train(model, optimizer, steps=3, scheduler=None):
    for _ in range(steps):
        optimizer.zero_grad()
        model(IDS).square().mean().backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
    return model(IDS).detach()


def saved(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", ["Adadelta", "Adamax", "NAdam", "RMSprop", "Rprop"])
def test_any_optimizer_of_pytorchs_updates_the_dense_part(worker, name):
    model = network()
    own = getattr(torch.optim, name)(model.parameters())
    optimizer = worker.distribute(model, own, embedding_optimizer=optim.SGD(0.1))
    assert isinstance(optimizer, torch.optim.Optimizer)
    twin = twin_of(model)
    theirs = getattr(torch.optim, name)(twin[1].parameters())
    rows = torch.optim.SGD(twin[0].parameters(), 0.1)
    theirs.register_step_post_hook(lambda *_: rows.step() or rows.zero_grad())
    torch.testing.assert_close(train(model, optimizer), train(twin, theirs))


def test_lbfgs_takes_its_closure(worker):
    def fit(model, optimizer):
        def closure():
            optimizer.zero_grad()
            (loss := (model(torch.eye(2)) - 3).square().sum()).backward()
            return loss

        return optimizer.step(closure), model.weight

    twin = copy.deepcopy(model := nn.Linear(2, 1))
    ours = worker.distribute(model, torch.optim.LBFGS(model.parameters()))
    torch.testing.assert_close(fit(model, ours), fit(twin, torch.optim.LBFGS(twin.parameters())))


def test_a_scheduler_may_cycle_the_momentum_of_a_rule(worker):
    optimizer = worker.distribute(model := network(), optim.SGD(0.1, momentum=0.9))
    twin = twin_of(model)
    sides = (model, optimizer), (twin, torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9))
    cycle = torch.optim.lr_scheduler.OneCycleLR
    torch.testing.assert_close(*(train(m, o, 9, cycle(o, 0.3, 10)) for m, o in sides))


def test_modules_that_share_a_table_have_one_gradient(worker):
    model = nn.ModuleList(shardline.nn.Embedding("e", 1) for _ in range(2))
    worker.distribute(model, optim.SGD(1))
    (model[0](IDS[:1]) + 2 * model[1](IDS[:1])).sum().backward()
    assert nn.utils.clip_grad_norm_(model.parameters(), 10) == 3


@pytest.mark.parametrize("closure", [False, True])
def test_another_optimizer_may_hold_all_parameters(worker, closure):
    model = network()
    dense = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    rows = worker.distribute_embeddings(model, optim.SGD(0.1, momentum=0.5))
    twin = twin_of(model)
    theirs = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.5)
    for side, first, others in ((model, dense, [rows]), (twin, theirs, [])):

        def passes(side=side):
            side.zero_grad()
            side(IDS).square().sum().backward()
            nn.utils.clip_grad_norm_(side.parameters(), 0.5)

        for _ in range(3):
            first.step(passes if closure else passes())
            for other in others:
                other.step()
    torch.testing.assert_close(model(IDS), twin(IDS))

    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(model(IDS).sum()).backward()
    scaler.step(dense)
    with pytest.raises(ValueError, match=r"unscale its gradient twice.*dense_parameters"):
        scaler.step(rows)


def test_the_padding_row_is_never_stored(worker, lab):
    train(model := network(padding_idx=0), worker.distribute(model, optim.SGD(0.1)))
    lab.shardline("export", worker.save(lab.folder / "saved"), "--output", "out", "--json").result()
    assert load_file(lab.folder / "out")["e.ids"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("own", [False, True])
def test_a_run_resumes_from_state_dicts_and_a_checkpoint_but_not_from_those_alone(
    worker, tmp_path, own
):
    def start(worker):
        model = network()
        rule = torch.optim.AdamW(model.parameters(), 0.1) if own else optim.AdamW(0.1)
        optimizer = worker.distribute(model, rule)
        return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    model, optimizer, scheduler = parts = start(worker)
    train(model, optimizer, 2, scheduler)
    states, older = [saved(each.state_dict()) for each in parts], worker.save(tmp_path)
    expected = train(model, optimizer, 2, scheduler)
    newer = worker.save(tmp_path)
    worker.close()

    with shardline.init() as worker:
        model, optimizer, scheduler = parts = start(worker)
        optimizer.load_state_dict(states[1])
        with pytest.raises(ValueError, match=r"another state than the job has.*worker\.load"):
            optimizer.step()
        model.load_state_dict(states[0])
        for call in (lambda: model(IDS), optimizer.step, lambda: worker.save(tmp_path)):
            with pytest.raises(ValueError, match=r"goes with other rows.*worker\.load"):
                call()
        worker.load(newer)
        with pytest.raises(ValueError, match="goes with other rows"):
            model(IDS)
        worker.load(older)
        for each, state in zip(parts, states, strict=True):
            each.load_state_dict(state)
        assert torch.equal(train(model, optimizer, 2, scheduler), expected)


def test_a_checkpoint_has_the_state_of_an_optimizer_of_pytorchs_and_an_export_does_not(worker, lab):
    model = network()
    optimizer = worker.distribute(model, torch.optim.Adam(model.parameters(), 0.1))
    train(model, optimizer)
    path, expected = worker.save(lab.folder / "saved"), train(model, optimizer)
    worker.load(path)
    assert torch.equal(train(model, optimizer), expected)
    lab.shardline("export", path, "--output", "out", "--json").result()
    assert set(load_file(lab.folder / "out")) == {"e.ids", "e.rows", "1.weight", "1.bias"}


def test_a_state_without_a_stamp_says_nothing_of_the_rows_but_a_pickled_model_does(worker):
    trained = train(model := network(), worker.distribute(model, optim.SGD(0.1)))
    model.load_state_dict({f"1.{name}": value for name, value in model[1].state_dict().items()})
    assert torch.equal(model(IDS), trained)
    torch.save(model, file := io.BytesIO())
    worker.close()
    with shardline.init() as worker:
        model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        worker.distribute(model, optim.SGD(0.1))
        with pytest.raises(ValueError, match="goes with other rows"):
            model(IDS)


def test_pytorchs_averaged_model_averages_the_rows(worker):
    optimizer = worker.distribute(model := network(), optim.SGD(0.1))
    twin = twin_of(model)
    outputs = []
    for side, stepper in ((model, optimizer), (twin, torch.optim.SGD(twin.parameters(), 0.1))):
        decay = torch.optim.swa_utils.get_ema_multi_avg_fn(0.9)
        average = torch.optim.swa_utils.AveragedModel(side, multi_avg_fn=decay)
        for _ in range(5):
            train(side, stepper, 1)
            average.update_parameters(side)
        outputs.append(average(IDS).detach())
    torch.testing.assert_close(*outputs)


def test_an_exported_program_follows_the_rows_and_says_so_in_another_process(worker, tmp_path):
    optimizer = worker.distribute(model := network(), optim.SGD(0.1))
    model(IDS).sum().backward()
    program = torch.export.export(model, (IDS,), strict=False)
    torch.testing.assert_close(program.module()(IDS), model(IDS))
    optimizer.step()
    torch.testing.assert_close(program.module()(IDS), model(IDS))

    torch.export.save(program, tmp_path / "program.pt2")
    script = (
        "import shardline.nn, torch; torch.export.load('program.pt2').module()(torch.arange(5))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=PYTHON, capture_output=True, timeout=120
    )
    assert b"is another process's" in done.stderr


@pytest.mark.skipif(torch.__version__ < "2.10", reason="older ones may break the graph there")
@pytest.mark.parametrize("padding", [None, 2])
def test_a_model_with_embeddings_compiles_into_one_graph(worker, padding):
    model = nn.Sequential(shardline.nn.EmbeddingBag("e", 2, padding_idx=padding), nn.Linear(2, 1))
    worker.distribute(model, optim.SGD(0.1))
    gradients = []
    for forward in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        model.zero_grad()
        for length in (3, 4, 5):
            forward(IDS[None, :length]).square().sum().backward()
        gradients.append([each.grad.clone() for each in model.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.filterwarnings("ignore:.*(Dynamo does not know|Graph break due to)")
def test_a_whole_step_may_be_compiled(worker):
    model = network()
    optimizer = worker.distribute(model, torch.optim.SGD(model.parameters(), 0.1))
    twin = twin_of(model)

    def step(side, stepper):
        stepper.zero_grad()
        side(IDS).square().sum().backward()
        nn.utils.clip_grad_norm_(side.parameters(), 0.5)
        stepper.step()

    for _ in range(3):
        torch.compile(step, backend="aot_eager")(model, optimizer)
        step(twin, torch.optim.SGD(twin.parameters(), 0.1))
    torch.testing.assert_close(model(IDS), twin(IDS))


class Cloud(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(sparse.Conv(2, 3, 3), sparse.ReLU(), sparse.MaxPool(2, 2))

    def forward(self, features, sites):
        return self.layers(sparse.SparseTensor(features, sites)).global_mean(1)


def test_sparse_layers_run_compiled_and_are_not_exported():
    sites = (torch.rand(1, 4, 4, 4) < 0.5).nonzero()
    model, inputs = Cloud(), (torch.randn(len(sites), 2), sites)
    outputs = [each(*inputs) for each in (model, torch.compile(model, backend="aot_eager"))]
    gradients = [torch.autograd.grad(each.sum(), [*model.parameters()]) for each in outputs]
    torch.testing.assert_close((outputs[0], gradients[0]), (outputs[1], gradients[1]))
    with pytest.raises(RuntimeError, match="cannot be traced"):
        torch.export.export(model, inputs, strict=False)


def replace_head(model, optimizer, own):
    model[1] = nn.Linear(2, 1)
    optimizer.step()


def add_momentum(model, optimizer, own):
    optimizer.param_groups[0]["momentum"] = 0.9
    optimizer.step()


def assign_gradient(model, optimizer, own):
    model[0].rows.grad = torch.ones(1, 3)


def perturb(model, optimizer, own):
    model[0].rows.data.add_(0.1)
    optimizer.step()
    model(IDS)


def train_copy(model, optimizer, own):
    other = copy.deepcopy(model)
    other(IDS).sum().backward()


def scale_copy(model, optimizer, own):
    (other := copy.deepcopy(model))[0].rows.data.mul_(0.5)
    other(IDS)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model, optimizer, own: own.step(), "the optimizer that the worker has returned"),
        (replace_head, "1.weight has been replaced, and the optimizer has only the old one"),
        (add_momentum, "cannot change from sgd to momentum"),
        (assign_gradient, r"comes only from backward\(\)"),
        (perturb, "cannot change its rows"),
        (scale_copy, "something other than a mean"),
        (train_copy, "copy .* cannot be trained"),
    ],
)
def test_what_cannot_work_is_refused(worker, mistake, message):
    model = network()
    own = torch.optim.SGD(model.parameters(), 0.1)
    with pytest.raises(ValueError, match=message):
        mistake(model, worker.distribute(model, own), own)


def test_an_optimizer_that_cannot_serve_the_model_is_refused(worker):
    model = network()
    for own, options, kind, message in [
        (
            torch.optim.SGD(model[1].parameters()),
            {},
            ValueError,
            "in none of the optimizer's groups",
        ),
        (torch.optim.RMSprop(model.parameters()), {}, TypeError, "by RMSprop; give an embedding_"),
        (torch.optim.Adam(model.parameters(), amsgrad=True), {}, TypeError, "Adam with amsgrad"),
        (torch.optim.LBFGS(model.parameters()), {}, TypeError, "without embeddings"),
        (
            torch.optim.SGD(model.parameters()),
            {"mode": "geo"},
            ValueError,
            "use the mode allreduce",
        ),
    ]:
        with pytest.raises(kind, match=message):
            worker.distribute(model, own, **options)
    optimizer = worker.distribute(model, optim.SGD())
    with pytest.raises(ValueError, match="allreduce and hybrid"):
        optimizer.add_param_group({"params": []})
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(ValueError, match="lr must be finite and not negative"):
        optimizer.step()
