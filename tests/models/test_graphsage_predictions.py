"""`predict graphsage`, on a generated graph that has grown since the training."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

OLD, NEW = 150, 30
NAMES = np.array([f'user "{i}", esq.' for i in range(OLD + NEW)])
CLASSES = np.array(["blue", "green", "red"])[np.arange(OLD + NEW) % 3]
# More than any degree, so that nothing is left to chance.
SETTINGS = ["--hidden_size", 8, "--samples", "9,9", "--epochs", 30, "--json"]


def write_graph(folder, nodes, labelled):
    folder.mkdir()
    ends = {"source": NAMES[: nodes - 3], "target": NAMES[3:nodes]}
    pd.DataFrame(ends).to_csv(folder / "edges.csv", index=False)
    noise = np.random.default_rng(0).normal(0, 0.2, (OLD + NEW, 3))
    features = pd.DataFrame(np.eye(3)[np.arange(OLD + NEW) % 3] + noise, NAMES, list("abc"))
    features[:nodes].to_csv(folder / "features.csv", index_label="id")
    if labelled:
        pd.DataFrame({"id": NAMES, "label": CLASSES})[:OLD].to_csv(
            folder / "labels.csv", index=False
        )


def predictions(folder):
    table = pd.read_csv(folder / "predictions.csv", index_col="id")
    order = table.index.get_indexer(NAMES)
    assert sorted(order) == list(range(len(table)))
    return table.iloc[order], *(
        np.load(folder / f"{name}.npy")[order] for name in ("probabilities", "embeddings")
    )


@pytest.fixture
def trained(lab):
    write_graph(lab.folder / "old", OLD, labelled=True)
    return lab.shardline("train", "graphsage", "--data=old", *SETTINGS).result()


PREDICT = ["predict", "graphsage", "--checkpoint=checkpoints", "--json"]


def test_new_nodes_get_classes_and_embeddings_with_or_without_labels_and_pservers(lab, trained):
    write_graph(lab.folder / "grown", OLD + NEW, labelled=True)
    write_graph(lab.folder / "bare", OLD + NEW, labelled=False)
    result = lab.shardline(*PREDICT, "--data=grown", "--output=one").result()
    assert result["samples"] == OLD + NEW
    table, chances, embeddings = predictions(lab.folder / "one")
    assert (table["class"][OLD:] == CLASSES[OLD:]).all()
    names = pd.read_csv(lab.folder / "one/classes.csv")["class"]
    assert names[chances.argmax(1)].tolist() == table["class"].tolist()
    np.testing.assert_allclose(table["probability"], chances.max(1), rtol=1e-5)

    assert lab.shardline("export", "checkpoints", "--output=w.safetensors").wait() == 0
    weights = load_file(lab.folder / "w.safetensors")
    odds = np.exp(embeddings @ weights["head.weight"] + weights["head.bias"])
    np.testing.assert_allclose(chances, odds / odds.sum(1, keepdims=True), atol=1e-5)

    flags = "--data=bare", "--output=many", "--graph_store=servers", "--batch_size=7"
    assert "test_accuracy" not in lab.launch(2, 2, "shardline", *PREDICT, *flags).result()
    np.testing.assert_allclose(predictions(lab.folder / "many")[2], embeddings, atol=1e-5)
    assert len(list((lab.folder / "many").iterdir())) == 4


def test_features_go_by_their_names_and_not_by_their_order(lab, trained):
    def predict(columns, **renamed):
        features[["id", *columns]].rename(columns=renamed).to_csv(path, index=False)
        return lab.shardline(*PREDICT, "--data=old", f"--output={columns}")

    features = pd.read_csv(path := lab.folder / "old/features.csv", float_precision="round_trip")
    for columns, renamed in [("abc", {}), ("cab", {}), ("bac", {"c": "new"})]:
        predict(columns, **renamed).result()
    assert (
        len({(lab.folder / name / "embeddings.npy").read_bytes() for name in ("abc", "cab", "bac")})
        == 1
    )
    assert (
        "are b, c, new, and the checkpoint was trained on a, b, c"
        in predict("bca", a="new").refusal()
    )


def test_it_scores_only_the_nodes_that_training_did_not_use(lab, graphs):
    data = f"--data={graphs / 'cora/planetoid'}"
    flags = "--hidden_size=8", "--samples=200,200", "--epochs=3", "--json"
    expected = lab.shardline("train", "graphsage", data, *flags).result()["test_accuracy"]
    assert lab.shardline(*PREDICT, data, "--output=out").result()["test_accuracy"] == expected


def test_a_graph_that_does_not_fit_is_refused(lab, trained):
    write_graph(lab.folder / "bare", OLD, labelled=False)
    (lab.folder / "bare/features.csv").unlink()
    assert (
        "no file lists the nodes"
        in lab.shardline(*PREDICT, "--data=bare", "--output=out").refusal()
    )
    assert "features" in lab.shardline(*PREDICT, "--data=demo", "--output=out").refusal()
