"""The smoother, read off the gradient of the likelihood.

For a predicted state N(a, P), let r and G be the gradients of the log-likelihood in a and P. The state given all
answers has mean a + P r and covariance P + P (2 G - r r') P (Durbin and Koopman, 2012, sections 4.4 and 7.3.3).
Nothing is inverted, so singular predicted covariances need no jitter.
"""

import jax
from jaxtyping import Array, Bool, Float

from fmtsa_jax.engine import diffuse
from fmtsa_jax.engine.lanes import AnyArray, matvec, outer, sandwich, symmetrise
from fmtsa_jax.engine.recursion import Answers, prepare, run
from fmtsa_jax.engine.system import Gaussian, Occasion, System, constant


def smooth(
    system: System, answers: Float[AnyArray, "time item"], answered: Bool[AnyArray, "time item"] | None = None
) -> Gaussian:
    """The state at each row given all answers, with a leading time axis."""
    return smooth_prepared(*prepare(system, answers, answered))


def smooth_prepared(system: System, answers: Answers) -> Gaussian:
    if system.diffuse is None:
        return _smooth_known(system, answers)
    score, information = diffuse.evidence(system, answers)
    level = constant(diffuse.posterior(score[-1], information[-1]))
    return diffuse.average(lambda known: _smooth_known(known, answers), system, level)


def _smooth_known(system: System, answers: Answers) -> Gaussian:
    def total(occasions: Occasion) -> tuple[Array, Gaussian]:
        result = run(system._replace(occasions=occasions), answers)
        return result.terms.sum(), result.predicted

    def correct(predicted: Gaussian, slope: Occasion) -> Gaussian:
        pull = slope.state_intercept
        curvature = 2 * symmetrise(slope.innovation_cov) - outer(pull, pull)
        return Gaussian(
            predicted.mean + matvec(predicted.cov, pull), predicted.cov + sandwich(predicted.cov, curvature)
        )

    slopes, predicted = jax.grad(total, has_aux=True)(system.occasions)
    return jax.vmap(correct)(predicted, slopes)
