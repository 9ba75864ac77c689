"""No update is lost, doubled or applied in part."""

import random
import re

import numpy as np
import pytest

from tests.cluster.harness import ClientError
from tests.cluster.links import Link

pytestmark = [pytest.mark.sanitizable, pytest.mark.usefixtures("shared")]


def test_a_repeated_id_is_the_same_as_one_push_of_the_sum(lab):
    (trainer,) = lab.job(servers=2).start().trainers
    for name in ("twice", "summed"):
        trainer.open_table(name, 2, optimizer="adam", lr=0.1)
    for scale in (1, -3):
        trainer.push(
            ("twice", [7, 8, 7], scale * np.array([[1, 2], [5, 5], [3, -4]])),
            ("summed", [7, 8], scale * np.array([[4, -2], [5, 5]])),
        )
    assert trainer.pull("twice", [7]).all()
    assert (trainer.pull("twice", [7, 8, 7]) == trainer.pull("summed", [7, 8, 7])).all()


def test_trainers_that_update_the_same_rows_at_once_lose_nothing(lab):
    job = lab.job(servers=2, trainers=4).start()
    ids = np.arange(2000)
    for trainer in job.trainers:
        trainer.open_table("t", 64)
        trainer.open_tensor("w", np.zeros(3000))
    for rank, trainer in enumerate(job.trainers):
        step = rank + 1
        parts = ("t", ids, np.full((2000, 64), step)), ("w", [], np.full(3000, step))
        trainer.start_push(*parts, times=100)
    for trainer in job.trainers:
        trainer.reply()
    assert (job.trainers[0].pull("t", ids) == -1000).all()
    assert (job.trainers[0].pull("w") == -1000).all()


def test_looking_up_unseen_ids_creates_no_rows(lab):
    job = lab.job().start()
    (trainer,) = job.trainers
    trainer.open_table("t", 8, init_range=1)
    before = trainer.pull("t", np.arange(1000))
    trainer.push(("t", [5], np.zeros((1, 8))))
    assert (trainer.pull("t", np.arange(1000)) == before).all()
    job.finish()
    assert "held 1 rows" in job.pservers[0].log


def test_first_values_depend_on_seed_table_and_id_alone(lab):
    def first_values(servers, name, seed):
        (trainer,) = lab.job(servers).start().trainers
        trainer.open_table(name, 33, init_range=0.5, seed=seed)
        return trainer.pull(name, np.arange(3000))

    values = first_values(1, "t", 1)
    assert (first_values(3, "t", 1) == values).all()
    assert (first_values(1, "u", 1) != values).mean() > 0.99
    assert (first_values(1, "t", 2) != values).mean() > 0.99
    assert abs(values).max() <= 0.5
    assert values.mean() == pytest.approx(0, abs=0.005)
    assert values.var() == pytest.approx(1 / 12, rel=0.02)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (("b", [1, 2], [[1], [np.nan]]), "OUT_OF_RANGE: table b: a value for id 2 is not finite"),
        (("b", [1, 1], [[3e38], [3e38]]), "OUT_OF_RANGE: table b: a value for id 1 is not finite"),
        (("b", [1, 2], [[1]]), "INVALID_ARGUMENT: table b: 2 rows of 1 are 2 floats, not 1"),
        (("a", [1], [[1]]), "INVALID_ARGUMENT: table a appears twice"),
    ],
)
def test_a_bad_push_is_refused_whole_and_the_next_one_works(lab, bad, message):
    (trainer,) = lab.job(servers=3).start().trainers
    for name in "ab":
        trainer.open_table(name, 1)
    good = ("a", np.arange(100), np.ones((100, 1)))
    with pytest.raises(ClientError, match=message):
        trainer.push(good, bad)
    trainer.push(good)
    assert (trainer.pull("a", np.arange(100)) == -1).all()
    assert not trainer.pull("b", [1, 2]).any()


def test_a_table_opened_with_other_settings_is_an_error(lab):
    first, second = lab.job(trainers=2).start().trainers
    first.open_table("t", 8)
    with pytest.raises(ClientError, match=r"already open with other settings.*dim: 8 -> 16"):
        second.open_table("t", 16)


class FlakyLink(Link):
    """Cuts every connection on purpose.

    Half are cut somewhere in what the client sends. The others are cut just as an answer comes
    back, so that the client must repeat a push that was applied.
    """

    def __init__(self, lab, port, shared):
        self.shared = shared
        self.cuts = {"request": 0, "answer": 0}
        self.choices = random.Random(1)
        super().__init__(lab, port)

    def new_filter(self):
        kind = self.choices.choice(list(self.cuts))
        # In packets if the rows pass it by, and otherwise in bytes.
        budget = self.choices.randrange(*(10, 30) if self.shared else (1 << 20, 12 << 20))

        def passes(data, is_reply):
            nonlocal budget
            budget -= 1 if self.shared else len(data)
            # A short one of HTTP/2's DATA frames, which mostly means that a push is acknowledged.
            is_answer = is_reply and re.search(rb"\0\0[\5-\17]\0\0\0\0\0", data[-24:]) is not None
            cut = budget < 0 and (kind == "request" or is_answer)
            self.cuts[kind] += cut
            return not cut

        return passes


def test_pushes_and_pulls_are_repeated_over_broken_connections_and_applied_once(lab, shared):
    job = lab.job(servers=2)
    links = [FlakyLink(lab, port, shared) for port in job.ports]
    (trainer,) = job.start(ports=[link.port for link in links]).trainers
    trainer.open_table("t", 64)
    ids = np.arange(12_000)
    gradient = np.arange(12_000 * 64).reshape(-1, 64) % 1000
    for step in range(5, 55, 5):
        trainer.push(("t", ids, gradient), times=5)
        assert (trainer.pull("t", ids) == -step * gradient).all()
    assert all(count >= 2 for link in links for count in link.cuts.values())
    job.finish()
