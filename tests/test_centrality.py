"""Networks and their centrality, against qgraph, networkx and enumeration."""

import itertools

import answers
import many
import networkx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov
from scipy.stats import entropy

import fmtsa_jax as fm
from fmtsa_jax.networks.measures import DEFAULT, MEASURES

QGRAPH = {
    "in_strength": "InDegree",
    "out_strength": "OutDegree",
    "closeness": "Closeness",
    "betweenness": "Betweenness",
    "in_expected_influence": "InExpectedInfluence",
    "out_expected_influence": "OutExpectedInfluence",
}


def matrix(size, edges):
    weights = np.zeros((size, size))
    for sender, receiver, weight in edges:
        weights[sender - 1, receiver - 1] = weight
    return weights


A = matrix(6, [(*pair, 1) for pair in [(1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (4, 5), (5, 6)]])
A += A.T
B = 0.3 * np.eye(5) + [
    [0, 0.5, 0.2, 0, 0],
    [0.1, 0, -0.4, 0.3, 0],
    [0, 0, 0, 0.6, 0.2],
    [0.3, 0, 0, 0, 0.7],
    [0.4, 0.1, 0, 0, 0],
]


@pytest.mark.parametrize("case", answers.load("centrality")["networks"], ids=lambda case: case["name"])
def test_equals_qgraph(case):
    table = fm.centrality(pd.DataFrame(case["weights_from_row_to_column"]))
    assert_allclose(table[list(QGRAPH)], pd.DataFrame(case["centrality"])[list(QGRAPH.values())], atol=1e-10)


@pytest.mark.parametrize(
    ("weights", "closeness", "betweenness"),
    [
        (B, [0.05377720871, 0.05793103448, 0.05965909091, 0.05577689243, 0.04580152672], [6, 6, 0, 6, 0]),
        (A, 1 / np.array([11, 8, 8, 7, 9, 13]), [0, 3, 3, 12, 8, 0]),
        (matrix(4, [(1, 2, 0.5), (2, 3, 0.25), (3, 2, 0.5), (3, 4, 0.2)]), [1 / 19, 0, 0, 0], [0, 2, 2, 0]),
        (
            matrix(4, [(1, 2, 0.5), (1, 3, 0.5), (2, 4, 0.5), (3, 4, 0.5), (1, 4, 0.25), (4, 1, 0.1)]),
            [1 / 8, 1 / 28, 1 / 28, 1 / 34],
            [4, 1 / 3, 1 / 3, 4],
        ),
        (matrix(4, [(1, 2, 0.5), (2, 3, 0.25), (3, 1, 0.2)]), [0, 0, 0, 0], [1, 1, 1, 0]),
    ],
)
def test_ties_and_unreachable_nodes(weights, closeness, betweenness):
    assert_allclose(fm.centrality(weights)[["closeness", "betweenness"]].T, [closeness, betweenness], atol=1e-10)


def enumerated_force(weights, node):
    sizes, masses = abs(weights) * (1 - np.eye(len(weights))), []
    for second, third in itertools.permutations(set(range(len(sizes))) - {node}, 2):
        three = [node, second, third]
        leaving, available = np.delete(sizes[three], three, 1).sum(), np.delete(sizes[three[:2]], three[:2], 1).sum()
        for sender in (sender for sender in three[:2] if sizes[node, second] and sizes[sender, third]):
            chance = sizes[node, second] / sizes[node].sum() * sizes[sender, third] / available
            masses.append(leaving * (1 if weights is A else chance))
    return entropy(masses)


@pytest.mark.parametrize("weights", [A, B])
def test_expected_force_only_by_name(weights):
    assert "expected_force" not in fm.centrality(weights)
    found = fm.centrality(weights, measures=["expected_force"])["expected_force"]
    assert_allclose(found, [enumerated_force(weights, node) for node in range(len(weights))], atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_order_never_matters_and_networkx_agrees(seed):
    rng = np.random.default_rng(seed)
    weights = pd.DataFrame(rng.choice([0, 0, 0.25, -0.5, 1], (7, 7)), list("abcdefg"), list("abcdefg"))
    shuffled = weights.iloc[rng.permutation(7), rng.permutation(7)]
    table, other = (fm.centrality(one, measures=MEASURES).set_index("node").sort_index() for one in (weights, shuffled))
    pd.testing.assert_frame_equal(table, other, atol=1e-12)
    lengths = networkx.betweenness_centrality(
        fm.graph(weights), normalized=False, weight=lambda _, __, edge: 1 / abs(edge["weight"])
    )
    assert_allclose(table["betweenness"], list(lengths.values()), atol=1e-10)


def test_direction_self_loops_and_scale():
    weights = pd.DataFrame(matrix(3, [(1, 2, 0.5), (1, 3, -0.3), (1, 1, 0.4)]), list("ABC"), list("ABC"))
    first = fm.centrality(weights).iloc[0]
    assert_allclose(
        first[["out_strength", "out_expected_influence", "in_strength", "density"]].astype(float),
        [0.8, 0.2, 0, 0.8 / 6],
    )
    assert (
        first["scale"].startswith("raw") and "Raw centrality" in fm.plot.centrality(weights)[0].figure.get_supxlabel()
    )


def test_white_noise_has_no_most_central_node():
    frame = many.draw(100, 60, np.zeros((6, 6)), 0, log_sd_sd=0)[0]
    frame[list("abcdef")] = np.random.default_rng(0).normal(size=(len(frame), 6))
    table = fm.centrality(fm.ModeratedVAR(list("abcdef")).fit(many.diary(frame)), draws=400)
    assert table["most_central"].ne("").groupby(table["person"]).any().mean() <= 0.05


HUB = 0.2 * np.eye(3) + [[0, 0, 0], [0.4, 0, 0], [-0.3, 0, 0]]


@pytest.mark.parametrize(
    "fitter",
    [
        fm.MultilevelVAR(list("abc"), scale=False).fit,
        fm.DSEM(list("abc"), random=["mean"]).fit,
        lambda diary: fm.ModeratedVAR(list("abc")).fit(diary, pooled=True),
        fm.RICLPM(list("abc")).fit,
    ],
    ids=["mlvar", "dsem", "pooled", "panel"],
)
def test_every_family_gives_its_networks(fitter):
    fit = fitter(many.diary(many.draw(150, 20, HUB, 0, log_sd_sd=0)[0]))
    temporal = fm.network(fit)
    assert (temporal.index.name, temporal.columns.name) == ("from", "to")
    assert_allclose(temporal, HUB.T, atol=0.1)
    assert_allclose(fm.network(fit, "contemporaneous"), 0.3 / 1.3 * (1 - np.eye(3)), atol=0.06)
    assert_allclose(fm.network(fit, "between"), 0, atol=0.25)
    assert fm.graph(fit)["a"]["b"]["weight"] == temporal.loc["a", "b"] == fm.edges(fit)["weight"][1]
    assert not fm.graph(fit, "between").is_directed() and len(fm.edges(fit, "between")) == 3
    table = fm.centrality(fit, draws=200)
    hub, variance = table.iloc[0], solve_discrete_lyapunov(HUB, 0.3 + 0.7 * np.eye(3)).diagonal()
    assert_allclose(table["predictability"][:3], 1 - 1 / variance, atol=0.04)
    assert_allclose(fm.centrality(fit, "contemporaneous", draws=0)["predictability"][:3], 0.18 / 1.3, atol=0.04)
    assert (
        "out_strength" in hub["most_central"]
        and hub["out_strength_lower"] < hub["out_strength"] < hub["out_strength_upper"]
    )


def test_intervals_and_ranks_follow_the_fit(study_fit):
    chosen = {"at": {"alone": 1}, "person": 2, "standardised": False}
    edge = study_fit.at({"alone": 1}).query("person == 2 and block == 'lag'").iloc[1]
    table = fm.centrality(study_fit, draws=20_000, **chosen)
    own = table.iloc[1][["out_expected_influence", "out_expected_influence_lower", "out_expected_influence_upper"]]
    assert own.iloc[0] == pytest.approx(edge["estimate"])
    assert_allclose(own.astype(float), edge[["estimate", "lower", "upper"]].astype(float), atol=0.4 * edge["se"])
    ranks = fm.centrality_ranks(study_fit, draws=20_000, **chosen)
    assert_allclose(ranks.groupby("node")["probability"].sum(), 1)
    assert_allclose(ranks.query("rank == 1")["probability"], table["out_strength_top"])


@pytest.mark.parametrize("cross", [0, 0.1])
def test_intervals_cover_weak_edges_and_hold_their_estimates(cross):
    lag = cross + (0.4 - cross) * np.eye(3)
    fit = fm.ModeratedVAR(list("abc")).fit(many.diary(many.draw(120, 100, lag, 0, log_sd_sd=0)[0]))
    table, normalised = (fm.centrality(fit, draws=200, normalise=flag) for flag in (False, True))
    truth = fm.centrality(lag).iloc[0][list(DEFAULT)].to_dict()
    truth["predictability"] = 1 - 1 / solve_discrete_lyapunov(lag, 0.3 + 0.7 * np.eye(3))[0, 0]
    for name, true in truth.items():
        assert ((table[f"{name}_lower"] <= true) & (true <= table[f"{name}_upper"])).mean() >= 0.91, name
        assert all(one[name].between(one[f"{name}_lower"], one[f"{name}_upper"]).all() for one in (table, normalised))


def test_strong_edges_have_the_usual_interval_and_units_do_not_matter():
    frame, model = many.draw(1, 2000, HUB, 0, log_sd_sd=0)[0], fm.ModeratedVAR(list("abc"))
    fit, other = (model.fit(many.diary(one)) for one in (frame, frame.eval("b = b / 100")))
    table = fm.centrality(fit)
    pd.testing.assert_frame_equal(table, fm.centrality(other), atol=1e-5)
    assert (
        table["out_strength"].argmax() == 0 and fm.centrality(other, standardised=False)["out_strength"].argmax() == 1
    )
    edges = fit.at(standardised=True).query("block == 'lag' and predictor == 'a' and outcome != 'a'")
    width = np.linalg.norm(edges["upper"] - edges["lower"])  # the errors' correlation of 0.3 narrows it a little
    assert 0.7 * width < table["out_strength_upper"][0] - table["out_strength_lower"][0] < width
    before, after = np.c_[frame[list("abc")][:-1], np.ones(1999)], frame[list("abc")][1:]
    explained = 1 - np.linalg.lstsq(before, after)[1] / 1999 / after.var(ddof=0)
    assert_allclose(table["predictability"], explained, atol=2e-3)


def test_a_populations_interval_allows_for_people_differing():
    fit = fm.MultilevelVAR(["a", "b"]).fit(many.diary(many.draw(30, 100, lag_sd=0.2)[0]))
    hub, edge = fm.centrality(fit).iloc[0], many.population(fit).loc["a -> b"]
    assert hub["out_expected_influence"] == pytest.approx(fm.network(fit, standardised=True).loc["a", "b"])
    width = hub["out_expected_influence_upper"] - hub["out_expected_influence_lower"]
    assert width == pytest.approx(4.16 * edge["se"], rel=0.15)


def test_normalisation_is_the_papers():
    fit = fm.MultilevelVAR(list("abc")).fit(many.diary(many.draw(30, 50, HUB, 0.15)[0]))
    raw, normalised = (fm.centrality(fit, draws=0, normalise=flag).dropna(subset="person") for flag in (False, True))
    share = (raw["in_strength"] / raw.groupby("person")["in_strength"].transform("mean")).groupby(raw["node"])
    assert_allclose(normalised["in_strength"], share.transform(lambda own: (own - own.mean()) / own.std()))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (fm.network, "Choose one person"),
        (lambda fit: fm.centrality(fit, measures=["degree"]), "not an option"),
        (lambda fit: fm.network(fit, "between"), "at least 5 people"),
        (lambda _: fm.centrality(pd.DataFrame({"a": [1, 2]})), "same nodes"),
        (lambda _: fm.centrality(A, measures=["predictability"]), "needs a fit"),
        (lambda _: fm.centrality([[0, np.nan], [1, 0]]), "empty cells"),
    ],
)
def test_mistakes(call, words, study_fit):
    with pytest.raises(fm.InputError, match=words):
        call(study_fit)


def two_groups(seed, raised=0.0, people=20):
    parts = [
        many.draw(people + 10 * arm, 60, many.LAG + arm * raised * np.array([[0, 1], [0, 0]]), seed=2 * seed + arm)[0]
        for arm in (0, 1)
    ]
    return many.diary(
        pd.concat(part.assign(arm="ct"[arm], id=part["id"] + 100 * arm) for arm, part in enumerate(parts))
    )


@pytest.mark.parametrize(
    ("model", "studies"),
    [
        (fm.ModeratedVAR(["a", "b"]), 150),
        (fm.MultilevelVAR(["a", "b"], temporal="orthogonal", contemporaneous="fixed"), 150),
        (fm.DSEM(["a", "b"]), 4),
    ],
)
def test_groups_differ_only_when_they_do(model, studies):
    null = [fm.compare_groups(model, two_groups(seed), "arm", permutations=199) for seed in range(studies)]
    assert np.mean([one.edges["p"] < 0.05 for one in null]) < 0.05 + 2.5 * (0.05 / (4 * studies)) ** 0.5
    alarms = np.mean([[*one.tests["p"], one.edges["p_adjusted"].min()] for one in null] <= np.array(0.05), 0)
    assert (alarms < 0.05 + 3 * (0.05 / studies) ** 0.5).all()
    found = fm.compare_groups(model, two_groups(0, raised=0.4), "arm")
    (edge,) = found.edges.query("p_adjusted < 0.01").to_dict("records")
    assert (
        (edge["from"], edge["to"]) == ("b", "a") and edge["lower"] < 0.4 < edge["upper"] and found.tests["p"][0] < 0.01
    )
    controls = two_groups(0).to_frame().query("arm == 'c'")[["a", "b"]].to_numpy().reshape(20, 60, 2)
    slopes = [np.linalg.lstsq(np.c_[own[:-1], np.ones(59)], own[1:, 0])[0][1] for own in controls]
    assert edge["first"] == pytest.approx(np.mean(slopes), abs=0.05)
    assert len(fm.plot.groups(found)) == 3 and "b -> a" in found.summary()


def test_a_dsems_centrality_at_a_predictors_value_is_the_typical_persons():
    fit, at = fm.DSEM(["a", "b"], predictors=["arm"]).fit(two_groups(0, raised=0.4)), {"arm": "t"}
    lag, rows = fm.network(fit, at=at).to_numpy().T, fit.at(at).query("person.isna() and block == 'innovation'")
    cov = rows["estimate"].to_numpy()[[[0, 1], [1, 2]]]
    variance, table = solve_discrete_lyapunov(lag, cov).diagonal(), fm.centrality(fit, at=at, draws=0)[:2]
    assert table["out_strength"][1] == pytest.approx(abs(lag[0, 1]) * np.sqrt(variance[1] / variance[0]))
    assert_allclose(table["predictability"], 1 - cov.diagonal() / variance)


@pytest.mark.parametrize(
    "model", [fm.MultilevelVAR(["a", "b"], temporal="fixed"), fm.DSEM(["a", "b"], random=["mean"])]
)
def test_groups_need_random_lags(model):
    with pytest.raises(fm.InputError, match="every lagged effect varies"):
        fm.compare_groups(model, two_groups(0), "arm")


def test_stationarity_is_the_kpss_statistic():
    frame = many.draw(3, 100, missing=0.1)[0].eval("b = b + t / 10")
    table, values = fm.stationarity(many.diary(frame), ["a", "b"]), frame.query("id == 1")["a"].dropna().to_numpy()
    deviations, apart = values - values.mean(), abs(np.subtract.outer(*[range(len(values))] * 2))
    expected = (deviations.cumsum() ** 2).sum() / len(values) / (deviations @ np.maximum(1 - apart / 4, 0) @ deviations)
    assert table["statistic"][2] == pytest.approx(expected) and (table.query("variable == 'b'")["p"] == 0.01).all()
