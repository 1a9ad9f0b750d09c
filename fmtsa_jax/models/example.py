"""A simulated study to try things on."""

import numpy as np
import pandas as pd

from fmtsa_jax.arguments import checked
from fmtsa_jax.data import Diary
from fmtsa_jax.errors import require_count
from fmtsa_jax.models.moderated_var import ModeratedVAR

TRUE_VALUES = {
    "mean(cheerful)": 58,
    "mean(down)": 32,
    "cheerful -> cheerful": 0.35,
    "down -> cheerful": -0.3,
    "cheerful -> down": -0.05,
    "down -> down": 0.4,
    "cheerful <-> cheerful": 90,
    "cheerful <-> down": -30,
    "down <-> down": 55,
    "alone: mean(cheerful)": -8,
    "alone: mean(down)": 4,
    "alone: down -> cheerful": 0.25,
    "alone: down <-> down": 35,
}


@checked
def example_diary(people: int = 12, days: int = 120, seed: int = 0) -> Diary:
    """Five beeps a day, of which 80% are answered, with the columns `cheerful`, `down`, `alone` and `sleep`.

    Being alone lowers cheerfulness, raises feeling down and its innovation variance, and weakens the effect of
    feeling down on later cheerfulness. `sleep` is rated once a day and affects nothing.
    """
    require_count("people", people, 1, 100_000)
    require_count("days", days, 1, 10_000)
    require_count("seed", seed, 0, 2**63)
    design = pd.MultiIndex.from_product(
        [range(1, people + 1), range(1, days + 1), range(1, 6)], names=["person", "day", "beep"]
    ).to_frame(index=False)
    alone, sleep = np.random.default_rng(seed).spawn(2)
    design["alone"] = (alone.random(len(design)) < 0.6).astype(float)
    design["sleep"] = sleep.normal(60, 12, people * days).round().repeat(5)
    diary = Diary(design, person="person", day="day", beep="beep", night=3)
    return ModeratedVAR(["cheerful", "down"], moderators=["alone"]).simulate(
        TRUE_VALUES, diary, compliance=0.8, seed=seed
    )
