"""Factor models whose solution often lies on the boundary: who gets estimates, and how often intervals cover.

Two factors with autoregressions of 0.4 have three items each, with loadings of 1, 0.8 and 0.8 and errors of SD 1.
There are 100 answers, and 20% of the occasions are skipped.

Usage: python benchmarks/factor_boundary.py
"""

import time
import warnings

import numpy as np
import workload

import fmtsa_jax as fm

PEOPLE, LENGTH = 200, 125
LAG, LOADING = np.array([[0.4, 0.2], [0, 0.4]]), np.array([1, 0.8, 0.8])
FACTORS = {"f": workload.names(6)[:3], "g": workload.names(6)[3:]}
# The innovations' roots.
DESIGNS = {
    "Innovations correlate 0.9": [[1, 0], [0.9, 0.19**0.5]],
    "They correlate 1": [[1, 0], [1, 0]],
    "The second factor does not vary": [[1, 0], [0, 0]],
}


def simulated(root, rng):
    factors = rng.normal(size=(50 + LENGTH, PEOPLE, 2)) @ np.transpose(root)
    for step in range(1, len(factors)):
        factors[step] += factors[step - 1] @ LAG.T
    values = np.kron(factors[50:], LOADING).swapaxes(0, 1) + rng.normal(size=(PEOPLE, LENGTH, 6))
    values[rng.random((PEOPLE, LENGTH)) < 0.2] = np.nan
    return fm.Diary(workload.plain_frame(values), person="id", occasion="t")


def main():
    rng = np.random.default_rng(0)
    for name, root in DESIGNS.items():
        diary, fits, seconds = simulated(root, rng), {}, {}
        for keep in (False, True):
            begun = time.process_time()
            fits[keep] = fm.DynamicFactor(FACTORS, keep_boundary=keep).fit(diary, progress=False)
            seconds[keep] = time.process_time() - begun
        before, now = (fit.glance()["loglik"].notna() for fit in fits.values())
        print(f"{name}: {before.sum()} of {PEOPLE} have estimates without the boundary, and {now.sum()} with it")
        print(f"    in {seconds[False]:.1f} and {seconds[True]:.1f} s; {fits[True].glance()['status'][~now].tolist()}")
        if not np.any(root[1]):  # then its loadings and effects have no true value
            continue
        innovation = (np.array(root) @ np.transpose(root))[np.tril_indices(2)]
        truth = np.r_[np.zeros(6), LOADING, LOADING, np.ones(6), LAG.ravel(), innovation]
        table = fits[True].tidy().assign(truth=np.tile(truth, PEOPLE), edge=np.repeat(~before, len(truth)).to_numpy())
        table = table.dropna(subset="lower").eval("covered = lower <= truth <= upper")
        for who, own in [("everyone", table), ("on the boundary", table[table["edge"]])]:
            shares = own.groupby("block", sort=False)["covered"].mean()
            print(f"    Covered, {who}: " + ", ".join(f"{block} {share:.1%}" for block, share in shares.items()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", fm.FitWarning)
    main()
