"""The headline model in the tools that people would otherwise use, each with standard errors.

A parameter vector holds the means, the lag matrix by rows and the lower innovation triangle; then their slopes.
The Python peers get least-squares starting values.
"""

import shutil
import subprocess
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from statsmodels.tsa.statespace.mlemodel import MLEModel


def matrices(vector, moderator, items):
    """Means, lag matrices and innovation covariances, with the moderator's axes in front."""
    base, slope = vector.reshape(2, -1)
    cells = base + moderator[..., None] * slope
    row, column = np.indices((items, items))
    high, low = np.maximum(row, column), np.minimum(row, column)
    lag = cells[..., items + items * row + column]
    return cells[..., :items], lag, cells[..., items + items**2 + high * (high + 1) // 2 + low]


def least_squares(answers, moderator):
    items, whole = answers.shape[1], np.isfinite(answers).all(1)
    design = np.stack([np.ones_like(moderator), moderator], 1)
    means = np.linalg.lstsq(design[whole], answers[whole])[0]
    deviations, later = answers - design @ means, np.flatnonzero(whole[1:] & whole[:-1]) + 1
    predictors = (design[later, :, None] * deviations[later - 1, None]).reshape(len(later), -1)
    lags = np.linalg.lstsq(predictors, deviations[later])[0]
    cov = np.cov(deviations[later] - predictors @ lags, rowvar=False)[np.tril_indices(items)]
    return np.hstack([means, lags.reshape(2, items, items).mT.reshape(2, -1), [cov, 0 * cov]]).ravel()


def textbook_cost(vector, answers, moderator, start=None):
    """Minus the log-likelihood by the matrix form of the Kalman filter, with a Cholesky solve at each step."""
    items = answers.shape[1]

    def step(belief, row):
        observed, value = row
        mean, lag, innovation = matrices(vector, value, items)
        state, cov = lag @ belief[0], lag @ belief[1] @ lag.T + innovation
        select = jnp.diag(jnp.isfinite(observed).astype(float))
        surprise = select @ (jnp.nan_to_num(observed) - mean - state)
        spread = select @ cov @ select + jnp.eye(items) - select
        factor = jnp.linalg.cholesky(spread)
        gain = jax.scipy.linalg.cho_solve((factor, True), select @ cov).T
        whitened = jax.scipy.linalg.solve_triangular(factor, surprise, lower=True)
        cost = whitened @ whitened / 2 + jnp.log(factor.diagonal()).sum()
        return (state + gain @ surprise, cov - gain @ spread @ gain.T), cost

    return jax.lax.scan(step, (jnp.zeros(items), jnp.eye(items) if start is None else start), (answers, moderator))[
        1
    ].sum()


@jax.jit
@jax.vmap
def _textbook_batch(start, answers, moderator):
    def mean_cost(vector):
        return textbook_cost(vector, answers, moderator) / len(answers)

    lbfgs, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(mean_cost)

    def iterate(carry):
        vector, state, steps, _ = carry
        value, gradient = value_and_grad(vector, state=state)
        move, state = lbfgs.update(gradient, state, vector, value=value, grad=gradient, value_fn=mean_cost)
        return vector + move, state, steps + 1, jnp.linalg.norm(optax.tree.get(state, "grad"))

    first = start, lbfgs.init(start), 0, jnp.inf
    vector = jax.lax.while_loop(lambda carry: (carry[2] < 200) & (carry[3] > 1e-5), iterate, first)[0]
    return vector, jnp.sqrt(jnp.linalg.inv(jax.hessian(textbook_cost)(vector, answers, moderator)).diagonal())


def textbook_jax(answers, moderator):
    """`vmap` of `scan`, optax's L-BFGS and `jax.hessian`."""
    starts = np.stack(list(map(least_squares, answers, moderator)))
    with jax.enable_x64(True):
        return jax.device_get(_textbook_batch(starts, answers, moderator))


def textbook_seconds(answers, moderator):
    """Without compilation."""
    starts = np.stack(list(map(least_squares, answers, moderator)))
    with jax.enable_x64(True):
        compiled, begun = _textbook_batch.lower(starts, answers, moderator).compile(), time.perf_counter()
        jax.block_until_ready(compiled(starts, answers, moderator))
    return time.perf_counter() - begun


class _Moderated(MLEModel):
    def __init__(self, answers, moderator):
        super().__init__(answers, k_states=answers.shape[1])
        self.moderator = moderator
        self["design"] = self["selection"] = np.eye(self.k_states)

    def update(self, params, **options):
        mean, lag, cov = matrices(super().update(params, **options), self.moderator, self.k_states)
        self["obs_intercept"] = mean.T
        # statsmodels indexes a step by the row that it leaves.
        self["transition"], self["state_cov"] = (np.moveaxis(np.roll(array, -1, 0), 0, -1) for array in (lag, cov))
        self.ssm.initialize_known(0 * mean[0], lag[0] @ lag[0].T + cov[0])


def statsmodels(answers, moderator):
    fits = [
        _Moderated(*one).fit(least_squares(*one), disp=False, maxiter=200)
        for one in zip(answers, moderator, strict=True)
    ]
    return np.array([fit.params for fit in fits]), np.array([fit.bse for fit in fits])


def has_openmx():
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(["Rscript", "-e", "library(OpenMx)"], capture_output=True).returncode
    )


def openmx(csv, *steps):
    """One person's file in a fresh R process: its seconds, the seconds of each step, and the estimates."""
    return run_r("openmx.R", csv, *steps)


def run_r(script, *arguments):
    """The seconds of the whole process, and the numbers on each line that it prints."""
    begun = time.perf_counter()
    command = ["Rscript", Path(__file__).with_name(script), *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return time.perf_counter() - begun, *(np.array(line.split(), float) for line in lines)
