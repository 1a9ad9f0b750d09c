"""A fit's methods, in the words of a paper."""

from importlib.metadata import version

from fmtsa_jax.results import Fit
from fmtsa_jax.results.summary import INTERVALS


def methods(fit: Fit, ci: str, level: float) -> str:
    sharing = (
        "All people shared the parameters, except their means."
        if fit.pooled
        else "Each person was fitted separately." * (len(fit.sample.people) > 1)
    )
    sentences = [
        fit.model.methods(),
        sharing,
        f"Estimation was by maximum likelihood with the Kalman filter (fmtsa_jax {version('fmtsa_jax')}), which uses "
        "every answer and assumes that skipped ones are missing at random.",
        *fit.sample.method_notes,
    ]
    if fit.selection is None:
        sentences.append(f"The tables have {level:.0%} {INTERVALS[ci]}.")
    if fit.calibrated.available:
        blocks = "with people as blocks" if fit.pooled else "over 8 to 40 blocks of consecutive answers"
        sentences.append(
            f"Calibrated inference was {blocks}: moderation was tested by flipping the signs of the blocks' scores, "
            "taken at a fit without the tested effects, and other errors were the larger of the block jackknife's and "
            "the model's. Findings were adjusted by Holm's method within each fit, and had to hold also without a "
            "quadratic trend and a daily cycle."
        )
    return " ".join(filter(None, sentences))


def software() -> str:
    return f"The software was fmtsa_jax {version('fmtsa_jax')}."
