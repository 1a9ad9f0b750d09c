"""Independent truth for the engine: the whole series as one large Gaussian, in NumPy."""

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from fmtsa_jax.engine import Gaussian, Occasion, System


def random_cov(rng, size, times=()):
    root = rng.normal(size=(*times, size, size + 2))
    return root @ root.mT / (size + 2)


def random_system(rng, length, states, items, loading=True, error=True, restart=False):
    occasions = Occasion(
        transition=rng.normal(size=(length, states, states)) * 0.6 / np.sqrt(states),
        innovation_cov=random_cov(rng, states, (length,)),
        state_intercept=rng.normal(size=(length, states)),
        loading=rng.normal(size=(length, items, states)) if loading else None,
        item_intercept=rng.normal(size=(length, items)),
        error_cov=random_cov(rng, items, (length,)) if error else None,
    )
    start = Gaussian(rng.normal(size=states), random_cov(rng, states))
    if not restart:
        return System(occasions, start)
    fresh = Gaussian(rng.normal(size=(length, states)), random_cov(rng, states, (length,)))
    return System(occasions, start, np.arange(length) % 3 == 2, fresh)


class Dense:
    """Stacks all states, then all items, as linear functions of independent shocks."""

    def __init__(self, system, answers):
        length, items = answers.shape
        states = len(system.start.mean)
        full = Occasion(*(None if a is None else np.broadcast_to(a, (length, *a.shape[1:])) for a in system.occasions))
        shocks = [system.start]
        weights = np.zeros((length, states, states * (2 * length + 1)))
        previous = np.eye(states, weights.shape[2])
        for t in range(length):
            intercept = np.zeros(states) if full.state_intercept is None else full.state_intercept[t]
            shocks.append(Gaussian(intercept, full.innovation_cov[t]))
            restarts = system.restart is not None and system.restart[t]
            shocks.append(Gaussian(*(a[t] for a in system.restart_from)) if restarts else system.start)
            if restarts:
                previous = np.eye(states, weights.shape[2], states * (2 * t + 2))
            previous = weights[t] = full.transition[t] @ previous + np.eye(
                states, weights.shape[2], states * (2 * t + 1)
            )
        weights = weights.reshape(length * states, -1)
        loading = block_diag(*([np.eye(items, states)] * length if full.loading is None else full.loading))
        self.state_mean = weights @ np.concatenate([shock.mean for shock in shocks])
        self.state_cov = weights @ block_diag(*(shock.cov for shock in shocks)) @ weights.T
        self.mean = loading @ self.state_mean + (0 if full.item_intercept is None else full.item_intercept.ravel())
        self.cov = loading @ self.state_cov @ loading.T + (0 if full.error_cov is None else block_diag(*full.error_cov))
        self.cross = self.state_cov @ loading.T
        diffuse = np.zeros((states, 0)) if system.diffuse is None else system.diffuse
        self.state_effects = weights[:, states : 2 * states] @ diffuse
        self.effects = loading @ self.state_effects
        self.answers, self.states = answers, states

    def _regression(self, rows):
        seen = ~np.isnan(self.answers) & (np.arange(len(self.answers)) < rows)[:, None]
        seen = seen.ravel()
        cov, effects = self.cov[np.ix_(seen, seen)], self.effects[seen]
        residual = self.answers.ravel()[seen] - self.mean[seen]
        information = effects.T @ np.linalg.solve(cov, effects)
        level = np.linalg.solve(information, effects.T @ np.linalg.solve(cov, residual))
        return seen, cov, residual - effects @ level, level, information

    def loglik(self):
        _, cov, residual, _, information = self._regression(np.inf)
        return multivariate_normal(cov=cov).logpdf(residual) - np.linalg.slogdet(information)[1] / 2

    def joint(self, rows=np.inf):
        """All states, given the first `rows` rows."""
        seen, cov, residual, level, information = self._regression(rows)
        gain = np.linalg.solve(cov, self.cross[:, seen].T).T
        left = self.state_effects - gain @ self.effects[seen]
        return Gaussian(
            self.state_mean + self.state_effects @ level + gain @ residual,
            self.state_cov - gain @ self.cross[:, seen].T + left @ np.linalg.solve(information, left.T),
        )

    def state(self, time, rows=np.inf):
        mean, cov = self.joint(rows)
        block = slice(time * self.states, (time + 1) * self.states)
        return Gaussian(mean[block], cov[block, block])
