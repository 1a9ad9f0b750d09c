"""Times MultilevelVAR beside lme4, the default DSEM, and NUTS beside the same sampler on a textbook filter.

Usage: python benchmarks/multilevel_speed.py [mlvar] [laplace] [nuts [whole] [both]]

The textbook sampler takes 25 minutes, so only `whole` runs it. Otherwise its chains run on our filter, which gives
the same density, and their gradients are counted and priced at the textbook filter's measured time.
"""

import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import peers
import workload
from speed import seconds

import fmtsa_jax as fm
from fmtsa_jax.engine import tiles
from fmtsa_jax.estimation.mixed.posterior import COEFFICIENT_SD, SD_SCALE
from fmtsa_jax.models.multilevel.mlvar import stages
from fmtsa_jax.models.multilevel.mlvar.people import People


def clinic(items):
    frame = workload.plain_frame(workload.multilevel(workload.population(items), 58, 56), beeps=4)
    return frame, fm.Diary(frame, person="id", day="day", beep="beep")


def temporal_stage(fit):
    people = People(fit.sample, (), np.zeros((0, len(fit.sample.people))))
    return stages.fit_temporal(fit.model, people.prepared(fit.model, *fit.estimates[:2])[1])


def mlvar():
    for items in (12, 5):
        (frame, diary), model = clinic(items), fm.MultilevelVAR(workload.names(items))
        whole, fit = seconds(lambda: model.fit(diary))  # noqa: B023
        first = seconds(partial(temporal_stage, fit))[0]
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


def plain_density(position, loglik, centred):
    """With the same priors. A person's vector is as in a DSEM's table."""
    means, log_sds, own = jnp.split(position, [9, 17])
    own, centre = own.reshape(-1, 8), jnp.delete(means, 7)
    noise = (own - centre) / jnp.exp(log_sds) if centred else own
    people = means + jnp.insert(jnp.exp(log_sds) * noise, 7, 0, axis=1)
    squares = ((means / COEFFICIENT_SD) ** 2).sum() + ((jnp.exp(log_sds) / SD_SCALE) ** 2).sum() + (noise**2).sum()
    return (1 - centred * len(own)) * log_sds.sum() - squares / 2 + loglik(people)


def textbook_loglik(answers, people):
    def cost(own, series):
        lag, sd = own[2:6].reshape(2, 2), jnp.exp(own[6::2])
        cov = jnp.outer(sd, sd) * jnp.where(np.eye(2), 1, jnp.tanh(own[7]))
        start = jnp.linalg.solve(jnp.eye(4) - jnp.kron(lag, lag), cov.ravel()).reshape(2, 2)
        vector = jnp.concatenate([own[:6], cov[np.tril_indices(2)], jnp.zeros(9)])
        return peers.textbook_cost(vector, series, jnp.zeros(len(series)), start)

    return -jax.vmap(cost)(people, answers).sum() - np.isfinite(answers).sum() * np.log(2 * np.pi) / 2


def our_loglik(fit):
    within = fit.model.within
    static, (rows, *lanes) = within.likelihood(fit.sample.series.standardised(fit.model.units)).for_everyone()

    def loglik(people):
        vectors = people @ np.eye(within.layout.present.size)[within.layout.positions]
        fixed = jax.lax.stop_gradient(vectors)
        results = tiles.loglik_and_gradient(*static, jnp.asarray(rows.array), fixed, *map(jnp.asarray, lanes))
        return results[:, 0].sum() + ((vectors - fixed) * results[:, 1:]).sum()

    return loglik


def plain_chain(seed, density, start, draws=500):
    """The draws, and the gradients that the default warm-up and the sampling took."""
    with jax.enable_x64(True):
        first, second = jax.random.split(jax.random.key(seed))
        counted = blackjax.window_adaptation(
            blackjax.nuts, density, adaptation_info_fn=lambda _, info, __: info.num_integration_steps
        )
        (state, settings), warming = counted.run(first, jnp.asarray(start))

        def step(state, key):
            state, info = blackjax.nuts(density, **settings).step(key, state)
            return state, (state.position[:17], info.num_integration_steps)

        samples, steps = jax.lax.scan(step, state, jax.random.split(second, draws))[1]
        return np.asarray(samples), int(warming.sum()), int(steps.sum())


def nuts():
    answers, diary = trial()
    ours, fit = once(lambda: fm.DSEM(workload.names(2), correlated=False).fit(diary, method="nuts"))
    chains, scores = fit.estimates.chains, (answers - np.nanmean(answers, (0, 1))) / np.nanstd(answers, (0, 1))
    own = np.concatenate([chains.coefficients, np.log(chains.entries) / 2], 2)
    effective = blackjax.diagnostics.ess_bulk(own).min()
    print(f"NUTS, cold: {ours:.1f} s, {effective:.0f} effective draws, {effective / ours:.1f} a second", flush=True)

    for centred in (True, False)[: 1 + ("both" in sys.argv)]:
        textbook(fit, scores, own, effective / ours, centred)


def textbook(fit, scores, own, rate, centred):
    """Centred random effects suit series this long; `both` also tries non-centred ones."""
    start = np.concatenate([np.zeros(9), np.full(8, -2.0), np.random.default_rng(0).normal(0, 0.1, 8 * len(scores))])
    slow, fast = (
        partial(plain_density, loglik=one, centred=centred)
        for one in (partial(textbook_loglik, scores), our_loglik(fit))
    )
    with jax.enable_x64(True):
        gradient = jax.jit(jax.value_and_grad(slow))
        each, (value, _) = seconds(lambda: jax.block_until_ready(gradient(start)), 20)
        print(f"Textbook gradient: {each * 1e3:.1f} ms; its density less ours: {value - fast(start):.0e}", flush=True)
    with ThreadPoolExecutor(2) as pool:
        taken, found = once(
            lambda: list(
                pool.map(partial(plain_chain, density=slow if "whole" in sys.argv else fast, start=start), range(2))
            )
        )
    samples, warming, sampling = map(np.array, zip(*found, strict=True))
    peer, theirs = (
        blackjax.diagnostics.ess_bulk(samples).min(),
        taken if "whole" in sys.argv else each * (warming + sampling).mean(),
    )
    gap = abs(samples.mean((0, 1)) - own.mean((0, 1))) / own.std((0, 1))
    print(f"Textbook, 2 chains on 2 cores: {theirs:.0f} s, {peer:.0f} effective draws; within {gap.max():.2f} SD")
    print(f"{rate * theirs / peer:.0f}x; {rate * each * sampling.mean() / peer:.0f}x if its warm-up is free")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    for part in (part for part in (mlvar, laplace, nuts) if part.__name__ in sys.argv or not sys.argv[1:]):
        part()
