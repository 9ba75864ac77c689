"""GraphSAGE against a plain PyTorch version that runs every layer on every node, one at a time."""

import pytest
import torch

from tests.reference import dumps

AGGREGATORS = ["mean", "meanpool", "maxpool", "lstm"]


def dump(folder, aggregator, layers, inputs, hidden, classes):
    shape = [AGGREGATORS.index(aggregator), layers, inputs, hidden, classes]
    return dumps.dump(folder, "graphsage_dump", *shape)


def last_hidden_state(weights, layer, sequence):
    def reorder(columns):
        candidate, entry, forget, output = columns.chunk(4, -1)
        return torch.cat([entry, forget, candidate, output], -1)

    own = {
        "weight_ih_l0": reorder(weights[f"{layer}.lstm.input.weight"]).T,
        "weight_hh_l0": reorder(weights[f"{layer}.lstm.recurrent"]).T,
        "bias_ih_l0": reorder(weights[f"{layer}.lstm.input.bias"]),
        "bias_hh_l0": torch.zeros(512, dtype=torch.float64),
    }
    lstm = torch.nn.LSTM(128, 128, dtype=torch.float64)
    return torch.func.functional_call(lstm, own, sequence)[0][-1]


def forward(weights, aggregator, layers, neighbors):
    def dense(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def aggregate(layer, rows):
        if len(rows) == 0:
            return rows.new_zeros(rows.shape[1])
        if aggregator == "lstm":
            return last_hidden_state(weights, layer, rows)
        return rows.amax(0) if aggregator == "maxpool" else rows.mean(0)

    h = weights["inputs"]
    for layer in (f"layer{i}" for i in range(layers)):
        messages = h if aggregator == "mean" else dense(f"{layer}.pool", h).relu()
        a = torch.stack([aggregate(layer, messages[sources]) for sources in neighbors])
        z = torch.cat([dense(f"{layer}.self", h).relu(), dense(f"{layer}.neighbors", a).relu()], 1)
        h = z / (z.square().sum(1, keepdim=True) + 1e-12).sqrt()
    return dense("head", h)


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_logits_and_gradients_match_pytorch(tmp_path, aggregator, layers):
    tensors, weights = dump(tmp_path, aggregator, layers, inputs=19, hidden=11, classes=5)
    for weight in weights.values():
        weight.requires_grad_()
    neighbors = list(tensors["sources"].split(tensors["offsets"].diff().tolist()))
    neighbors += [tensors["sources"][:0]] * (len(weights["inputs"]) - len(neighbors))
    logits = forward(weights, aggregator, layers, neighbors)[: len(tensors["labels"])]
    torch.nn.functional.cross_entropy(logits, tensors["labels"]).backward()

    expected = {f"gradients/{name}": weight.grad for name, weight in weights.items()}
    expected |= {"logits": logits, "logits_from_whole_graph": logits}
    for name, value in expected.items():
        assert (tensors[name] - value).abs().max() / value.abs().max() < 1e-10, name


@pytest.mark.parametrize(
    ("aggregator", "count"),
    [("mean", 230_697), ("meanpool", 692_265), ("maxpool", 692_265), ("lstm", 526_889)],
)
def test_the_reddit_model_has_the_parameters_of_its_formula(tmp_path, aggregator, count):
    _, weights = dump(tmp_path, aggregator, layers=2, inputs=602, hidden=128, classes=41)
    assert sum(weight.numel() for name, weight in weights.items() if name != "inputs") == count
