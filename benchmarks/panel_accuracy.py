"""False alarms, coverage and power of the RI-CLPM's default, beside those of plain maximum likelihood.

Usage: python benchmarks/panel_accuracy.py [--replications 500] [CASE ...]

Unless a case says otherwise: 200 people, 5 waves, two variables with autoregressions of 0.4 and no cross-lag,
and levels and innovations of SD 1 that correlate 0.3. The data are drawn without this package.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special

import fmtsa_jax as fm

CASES = {
    "normal": {},
    "spread": {"log_sd": 0.4},
    "floor": {"floor": 0.55},
    "spread-gaps": {"log_sd": 0.4, "compliance": 0.8},
    "spread-small": {"log_sd": 0.4, "people": 100, "waves": 4},
    "trends": {"trend": 0.3},
    "trends-spread-gaps": {"trend": 0.3, "log_sd": 0.4, "compliance": 0.8},
    "trends-crossing": {"trend": 0.3, "origin": 2},
    "trends-converging": {"trend": 0.3, "origin": 4},
    "trends-weak": {"trend": 0.15},
    "trends-short": {"trend": 0.3, "waves": 4},
    "trends-three": {"trend": 0.3, "waves": 3},
    "trends-long": {"trend": 0.15, "waves": 8},
    "power": {"effect": 0.13},
    "power-short": {"effect": 0.16, "waves": 4},
    "power-three": {"effect": 0.25, "waves": 3},
}


def draw(rng, people=200, waves=5, effect=0.0, log_sd=0.0, floor=0.0, trend=0.0, origin=0, compliance=1.0):
    """`trend` is the SD of people's slopes, which correlate 0.6 and have no bearing on the wave at `origin`.

    `effect` is that of x on y.
    """

    def pair(correlation):
        return rng.normal(size=(people, 2)) @ np.linalg.cholesky([[1, correlation], [correlation, 1]]).T

    level, slope, spread = pair(0.3), trend * pair(0.6), np.exp(log_sd * rng.normal(size=(people, 1)))
    within, answers = np.zeros((people, 2)), []
    for wave in range(-10, waves):
        within = within @ [[0.4, effect], [0, 0.4]] + spread * pair(0.3)
        answers.append(level + (wave - origin) * slope + within)
    values = np.stack(answers[10:], 1).reshape(-1, 2)
    values = np.maximum(values, np.quantile(values, floor, axis=0))
    values[rng.random(len(values)) >= compliance] = np.nan
    person, wave = np.divmod(np.arange(len(values)), waves)
    frame = pd.DataFrame({"id": person, "wave": wave + 1, "x": values[:, 0], "y": values[:, 1]})
    return fm.Diary(frame, person="id", occasion="wave", check_codes=False)


def outcomes(fit, effect):
    """About both cross-lags, or about the one that is real."""
    found, test = {}, fit.glance().iloc[0]
    chosen = "block == 'lag' and outcome != predictor" + " and outcome == 'y'" * bool(effect)
    for name, ci in [("plain", "wald"), ("default", None)]:
        rows = fit.tidy(ci).query(chosen)
        found[f"p {name}"] = (rows["p"] < 0.05).mean()
    found["covered"] = ((rows["lower"] < effect) & (effect < rows["upper"])).mean()
    found["any finding"] = len(fit.findings().query(chosen)) > 0
    # Holm's adjustment for two tests, without any check.
    p = fit.tidy("wald").query("block == 'lag' and outcome != predictor")["p"]
    found["any plain finding"] = p.min() < 0.025 and p[rows.index].min() < 0.05
    found["chisq plain"] = special.chdtrc(test["df"], test["chisq"] * test["scaling"]) < 0.05
    found["chisq scaled"] = test["p"] < 0.05
    found["calibrated test"] = fit.checks().set_index("check")["p"]["structure"] < 0.05
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--replications", type=int, default=500)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fm.FitWarning)
    for case in arguments.cases:
        rng, begun = np.random.default_rng(list(case.encode())), time.process_time()
        diaries = [draw(rng, **CASES[case]) for _ in range(arguments.replications)]
        fits = [fit for fit in fm.RICLPM(["x", "y"]).fit_many(diaries, progress=False) if len(fit.fitted)]
        rates = pd.DataFrame([outcomes(fit, CASES[case].get("effect", 0)) for fit in fits]).mean()
        shown = ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items())
        print(f"{case} ({len(fits)} fits, {time.process_time() - begun:.0f} CPU s): {shown}", flush=True)
