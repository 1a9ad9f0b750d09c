"""Independent truth for the models: a textbook filter and simulator in NumPy, driven by a tidy table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import expm, solve_discrete_lyapunov

import fmtsa_jax as fm

REFERENCE = Path(__file__).parent / "reference"
KEYS = ["block", "outcome", "predictor", "lag", "moderator"]


def reference(case):
    expected = json.loads((REFERENCE / f"{case}.json").read_text())
    table = pd.DataFrame(expected["parameters"]).astype({"lag": "Int64", "predictor": "str", "moderator": "str"})
    return expected, table


def series(length=300, seed=0, items=2, skipped=0.15):
    """One person: autocorrelated items `a`, `b`, ..., a 0/1 moderator `x` and a continuous one `z`."""
    rng = np.random.default_rng(seed)
    x, z = (rng.random(length) < 0.5) * 1.0, rng.normal(3, 2, length)
    values = np.zeros((length, items))
    for time in range(1, length):
        shock = rng.normal(size=items) + 0.5 * rng.normal()
        values[time] = (
            (0.4 + 0.2 * x[time]) * values[time - 1] - 0.1 * values[time - 1, ::-1] + shock * (1 + 0.3 * x[time])
        )
    values = (values + 0.5 * x[:, None]) * np.arange(2, 2 + items) + 10
    values[rng.random(length) < skipped] = np.nan
    values[rng.random(values.shape) < skipped / 5] = np.nan
    frame = pd.DataFrame(values, columns=list("abcdefgh"[:items]))
    return frame.assign(x=x, z=z, t=np.arange(length), day=np.arange(length) // 6 + 1, beep=np.arange(length) % 6 + 1)


def people(*frames):
    return fm.Diary(
        pd.concat([frame.assign(id=index) for index, frame in enumerate(frames)]), person="id", occasion="t"
    )


def loglik(table, frame, variables, initial="data", restart=None):
    """The log-likelihood of one person's gridded `frame` at the `estimate` column of `table`."""
    answers, items, length = frame[variables].to_numpy(), len(variables), len(frame)
    states = items * int(table["lag"].max())
    mean, drift = np.zeros((length, items)), np.zeros((length, states))
    lag, shock, error = np.tile(np.eye(states, k=-items), (length, 1, 1)), *np.zeros((2, length, items, items))
    for row in table.itertuples():
        value = row.estimate * (1 if pd.isna(row.moderator) else frame[row.moderator].to_numpy())
        to = variables.index(row.outcome)
        if row.block in ("mean", "intercept"):
            (mean if row.block == "mean" else drift)[:, to] += value
        elif row.block == "lag":
            lag[:, to, variables.index(row.predictor) + items * (row.lag - 1)] += value
        else:
            target, of = error if row.block == "error" else shock, variables.index(row.predictor)
            target[:, to, of] += value
            target[:, of, to] = target[:, to, of]
    if "innovation_log_sd" in set(table["block"]):
        exponential = expm(shock * (1 - np.eye(items)))
        scale = np.exp(shock.diagonal(0, 1, 2)) / np.sqrt(exponential.diagonal(0, 1, 2))
        shock = exponential * scale[:, None] * scale[..., None]
    shock = np.pad(shock, [(0, 0), (0, states - items), (0, states - items)])

    in_levels = "intercept" in set(table["block"])
    moments = np.nanmean(answers, 0) * in_levels, frame[variables].dropna().cov().to_numpy()
    state, cov = moments if isinstance(initial, str) else initial
    state, cov, total = np.tile(state, states // items), np.kron(np.eye(states // items), cov), 0
    for time in range(length):
        if (time == 0 and initial == "stationary") or (time > 0 and restart is not None and restart[time]):
            state = np.linalg.solve(np.eye(states) - lag[time], drift[time])
            cov = solve_discrete_lyapunov(lag[time], shock[time])
        else:
            state, cov = drift[time] + lag[time] @ state, lag[time] @ cov @ lag[time].T + shock[time]
        seen = np.flatnonzero(~np.isnan(answers[time]))
        surprise = answers[time, seen] - mean[time, seen] - state[seen]
        spread = (cov[:items, :items] + error[time])[np.ix_(seen, seen)]
        precision = np.linalg.inv(spread)
        total -= (np.linalg.slogdet(2 * np.pi * spread)[1] + surprise @ precision @ surprise) / 2
        gain = cov[:, seen] @ precision
        state, cov = state + gain @ surprise, cov - gain @ cov[seen]
    return total


def assert_is_maximum(fit, function, directions=3):
    """Along random directions, `function(table)` peaks at the estimates, with the curvature that the fit reports."""
    table, root = fit.tidy(), fit.estimates.root[0]
    assert list(fit.glance()["status"]) == ["converged"]
    peak = function(table)
    np.testing.assert_allclose(fit.glance()["loglik"][0], peak, atol=1e-5)
    for direction in np.random.default_rng(0).normal(size=(directions, root.shape[1])):
        move = 0.01 * root @ direction / np.linalg.norm(direction)
        above, below = (function(table.assign(estimate=table["estimate"] + sign * move)) for sign in (1, -1))
        assert abs(above - below) / 0.02 < 1e-3
        np.testing.assert_allclose((2 * peak - above - below) / 0.01**2, 1, rtol=2e-3)
