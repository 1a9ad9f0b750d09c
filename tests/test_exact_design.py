"""A large autoregression's calibration takes a shortcut, which must give the sums of a filter for each parameter."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fmtsa_jax as fm
from fmtsa_jax.estimation.batch import Batch
from fmtsa_jax.estimation.calibration import autoregression, restricted
from fmtsa_jax.estimation.calibration.autoregression import ExactDesign
from fmtsa_jax.estimation.calibration.blocks import Blocks, block_sums, edges_for
from fmtsa_jax.estimation.calibration.design import DifferencedDesign

ABC = ["a", "b", "c"]
DAYS, GRID = {"day": "day", "beep": "beep"}, {"occasion": "t"}


def batch_of(model, diary):
    bound, sample = model.bind(diary)
    return Batch(bound, sample.series)


def at_the_start(batch, people):
    points = batch.starting_values()[0][people, 0]
    return restricted._along(batch, points, np.eye(points.shape[1]), people)


@pytest.mark.parametrize(
    ("model", "time"),
    [
        (fm.ModeratedVAR(ABC, ["z"]), DAYS),
        (fm.ModeratedVAR(ABC[:2], ["x"], lags=2, form="intercept", moderate=["lag"]), DAYS),
        (fm.ModeratedVAR(ABC[:2], ["x"], lags=2, moderate=["mean", "innovation"], initial="diffuse"), GRID),
    ],
)
def test_exact_sums_equal_differenced_ones(model, time, monkeypatch):
    monkeypatch.setattr(autoregression, "_CELLS", 2**15)  # so that a person takes several parts
    rows = pd.concat(oracle.series(120 + 30 * who, who, 3, 0.3).assign(id=who) for who in range(3))
    batch, rng, people = (
        batch_of(model, fm.Diary(rows, person="id", **time)),
        np.random.default_rng(0),
        np.array([0, 2]),
    )
    (vectors, directions), bound = at_the_start(batch, people), batch.model
    root, extra = rng.normal(size=(2, *[directions.shape[1]] * 2)), rng.normal(size=batch.series.answers.shape)
    designs = [
        ExactDesign(bound.dynamics.autoregression, batch.series, extra),
        DifferencedDesign(bound.dynamics, batch.series, extra),
    ]
    # Short directions make the differences' truncation error small.
    exact, differenced = (
        block_sums(one, vectors, directions / 20, people, edges_for(np.array([8, 13])), root @ root.mT)
        for one in designs
    )
    for own, other in zip((*exact.blocks, *exact[1:3]), (*differenced.blocks, *differenced[1:3]), strict=True):
        assert_allclose(own, other, atol=1e-5 * abs(other).max())


@pytest.mark.parametrize("count", [8, 13, 20])
def test_the_fewest_blocks_merge_as_the_finest_do(count):
    scores, edges = np.random.default_rng(0).normal(size=(1, 40, 1)), edges_for(np.array([8, 13, 20]))
    fewest = np.add.reduceat(scores, edges[:-1], 1)
    merged = Blocks(fewest, fewest[..., None], edges).map_merged(lambda own: own.score, np.array([count]))
    assert len(edges) < 41
    assert_allclose(merged.ravel(), np.bincount(np.arange(40) * count // 40, scores.ravel()))


def test_someone_who_seldom_answers_every_item_changes_nobody_elses_sums(monkeypatch):
    """Their stretches are long, so they get differences, beside people who get the shortcut."""
    monkeypatch.setattr(restricted, "FEWEST_PARAMETERS", 0)
    frames = [oracle.series(100, seed) for seed in range(3)]
    frames[1].loc[::2, "a"] = frames[1].loc[1::2, "b"] = np.nan
    batch, people, edges = batch_of(fm.ModeratedVAR(ABC[:2]), oracle.people(*frames)), np.arange(3), np.array([0, 40])
    assert ExactDesign(batch.model.dynamics.autoregression, batch.series, batch.series.answers).suits.tolist() == [
        True,
        False,
        True,
    ]
    designs = restricted._OnHost(batch.model, batch.series)
    together = designs.sums(*at_the_start(batch, people), people, edges)
    for who in people[:, None]:
        alone = designs.sums(*at_the_start(batch, who), who, edges)
        assert_allclose(together.blocks.information[who], alone.blocks.information)
        assert_allclose(together.extra[who], alone.extra)
