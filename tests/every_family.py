"""Fits every family, and saves the estimates, so that processes with different devices can be compared."""

import sys

import jax
import numpy as np

import fmtsa_jax as fm
from fmtsa_jax.estimation import device


def estimates(quick):
    diary, names = fm.example_diary(people=40, days=60), ["cheerful", "down"]
    fit = fm.ModeratedVAR(names, ["alone"]).fit(diary)
    found = {
        "var": fit.tidy()[["estimate", "se"]],
        "centrality": fm.centrality(fit, draws=100)[["closeness", "closeness_upper"]],
    }
    study = fm.Study(fm.RICLPM(["x", "y"]), {"x -> y": 0.2}, fm.Design(people=200, occasions=5), replications=20)
    found["panel"] = study.run().estimates()[["estimate", "lower"]]
    if not quick:
        frame = diary.to_frame()
        gappy = fm.Diary(
            frame.assign(alone=frame["alone"].mask(frame.index % 20 == 0)), person="person", occasion="occasion"
        )
        found["imputed"] = (
            fm.ModeratedVAR(names, ["alone"]).fit(gappy, imputations=2).tidy(ci="wald")[["estimate", "se"]]
        )
        found["dsem"] = fm.DSEM(names, random=["lag"]).fit(diary).tidy()[["estimate", "se"]]
        found["factor"] = fm.DynamicFactor({"f": names}).fit(diary, pooled=True).tidy()[["estimate", "se"]]
        found["causal"] = (
            fm.CausalModel("down", ["alone"], coefficients="constant").fit(diary.select([1])).tidy()[["estimate", "se"]]
        )
    return found


if __name__ == "__main__":
    np.savez(sys.argv[1], **estimates("quick" in sys.argv))
    print(jax.default_backend(), len(device._busy))
