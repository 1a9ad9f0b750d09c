"""When can one person's moderated VAR be trusted? Usage: python benchmarks/var_trust.py [replications]

Days have 5 beeps, of which 80% are answered. Each binary moderator acts on everything in the model; in truth, the first
raises one cross-lagged effect by 0.3.
"""

import sys

import pandas as pd
import workload

import fmtsa_jax as fm

EFFECT, rows = "m1: y1 -> y2", []
for items, count in [(2, 1), (2, 3), (4, 1), (6, 1)]:
    names, moderators = workload.names(items), {f"m{number + 1}": {"chance": 0.5} for number in range(count)}
    study = fm.Study(
        fm.ModeratedVAR(names, list(moderators)),
        {f"{name} -> {name}": 0.3 for name in names} | {EFFECT: 0.3},
        fm.Design(days=14, beeps=5, night=3, compliance=0.8, moderators=moderators),
        conditions={"days": [14, 30, 60, 120]},
        targets=[f"{name}: lag" for name in moderators],
        replications=int(sys.argv[1]) if sys.argv[1:] else 200,
    )
    means = study.run().tidy().groupby("days")[["convergence", "type_1_error", "power"]].mean()
    rows.append(pd.concat({f"{items} variables, {count} moderators": (100 * means).round()}))
print(pd.concat(rows).to_string())
