"""Times MultilevelVAR beside lme4, the default DSEM, and NUTS beside the same sampler on a textbook filter.

Usage: python benchmarks/multilevel_speed.py [mlvar] [laplace] [nuts]. The textbook sampler takes many minutes.
"""

import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import peers
import workload
from speed import seconds

import fmtsa_jax as fm
from fmtsa_jax.estimation.mixed.posterior import COEFFICIENT_SD, SD_SCALE
from fmtsa_jax.models.multilevel.mlvar import stages


def clinic(items):
    frame = workload.plain_frame(workload.multilevel(workload.population(items), 58, 56), beeps=4)
    return frame, fm.Diary(frame, person="id", day="day", beep="beep")


def mlvar():
    for items in (12, 5):
        (frame, diary), model = clinic(items), fm.MultilevelVAR(workload.names(items))
        whole, fit = seconds(lambda: model.fit(diary))  # noqa: B023
        first = seconds(lambda: stages.fit_temporal(model, fit.products()))[0]  # noqa: B023
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(Path(folder, "data.csv"), index=False)
            _, (theirs,), deviances = peers.run_r("lme4.R", Path(folder, "data.csv"))
        gaps = -2 * fit.equations()["loglik"][:items] - deviances
        print(
            f"{items} variables: temporal stage {first:.3f} s, whole fit {whole:.3f} s; lme4 {theirs:.1f} s: ", end=""
        )
        print(f"{theirs / first:.0f}x. Our -2 log L less theirs: {gaps.min():.1e} to {gaps.max():.1e}", flush=True)


def once(task):
    begun = time.perf_counter()
    result = task()
    return time.perf_counter() - begun, result


def trial():
    answers = workload.multilevel(workload.population(2), 129, 135, 0.2)
    return answers, fm.Diary(workload.plain_frame(answers), person="id", occasion="t")


def laplace():
    for diary, items in [(trial()[1], 2), (clinic(12)[1], 12)]:
        for state in ("cold", "warm")[: 1 + (items == 2)]:
            taken, fit = once(lambda: fm.DSEM(workload.names(items)).fit(diary))  # noqa: B023
            print(f"DSEM of {items} variables, {state}: {taken:.1f} s. {fit.headline}", flush=True)


def textbook_density(position, answers):
    """Non-centred random effects, with the same priors, and the stationary start solved for."""
    means, log_sds, (z,), noise = jnp.split(position, [8, 16, 17])

    def cost(own, series):
        lag, sd = own[2:6].reshape(2, 2), jnp.exp(own[6:])
        cov = jnp.outer(sd, sd) * jnp.where(np.eye(2), 1, jnp.tanh(z))
        start = jnp.linalg.solve(jnp.eye(4) - jnp.kron(lag, lag), cov.ravel()).reshape(2, 2)
        vector = jnp.concatenate([own[:6], cov[np.tril_indices(2)], jnp.zeros(9)])
        return peers.textbook_cost(vector, series, jnp.zeros(len(series)), start)

    costs = jax.vmap(cost)(means + jnp.exp(log_sds) * noise.reshape(-1, 8), answers)
    squares = ((jnp.append(means, z) / COEFFICIENT_SD) ** 2).sum() + ((jnp.exp(log_sds) / SD_SCALE) ** 2).sum()
    return log_sds.sum() - (squares + noise @ noise) / 2 - costs.sum()


def textbook_chain(seed, answers, draws):
    with jax.enable_x64(True):
        start = jnp.zeros(17 + 8 * len(answers)).at[8:16].set(-2.0)
        density, keys = lambda position: textbook_density(position, answers), jax.random.split(jax.random.key(seed))
        adaptation = blackjax.window_adaptation(blackjax.nuts, density, adaptation_info_fn=lambda *_: None)
        (state, settings), _ = jax.block_until_ready(adaptation.run(keys[0], start))
        kernel, begun = blackjax.nuts(density, **settings), time.perf_counter()

        def step(state, key):
            state = kernel.step(key, state)[0]
            return state, state.position[:17]

        return np.asarray(jax.lax.scan(step, state, jax.random.split(keys[1], draws))[1]), time.perf_counter() - begun


def nuts(draws=500):
    answers, diary = trial()
    ours, fit = once(lambda: fm.DSEM(workload.names(2), correlated=False).fit(diary, method="nuts"))
    chains, scores = fit.estimates.chains, (answers - np.nanmean(answers, (0, 1))) / np.nanstd(answers, (0, 1))
    own = np.concatenate([chains.coefficients, np.log(chains.entries) / 2], 2)
    effective = blackjax.diagnostics.ess_bulk(own).min()
    print(f"NUTS, cold: {ours:.1f} s, {effective:.0f} effective draws, {effective / ours:.1f} a second", flush=True)
    with ThreadPoolExecutor(2) as pool:
        theirs, found = once(lambda: list(pool.map(textbook_chain, range(2), [scores] * 2, [draws] * 2)))
    samples, sampling = np.stack([one for one, _ in found]), max(taken for _, taken in found)
    peer = blackjax.diagnostics.ess_bulk(samples).min()
    gap = abs(samples[..., :6].mean((0, 1)) - own[..., :6].mean((0, 1))) / own[..., :6].std((0, 1))
    print(f"Textbook: {theirs:.0f} s, {peer:.0f} effective draws; means and lags within {gap.max():.2f} SD of ours")
    print(f"{effective / ours * theirs / peer:.0f}x; {effective / ours * sampling / peer:.0f}x if its warm-up is free")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    for part in (part for part in (mlvar, laplace, nuts) if part.__name__ in sys.argv or not sys.argv[1:]):
        part()
