"""Format 1 does not list its arrays. These are the ones whose loss would otherwise go unnoticed."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any


def members(manifest: Mapping[str, Any], present: Collection[str]) -> Iterator[str]:
    notes, outcomes = " ".join(manifest.get("method_notes", ())), manifest.get("outcomes", ())
    if manifest.get("holds_data") and "dated" in manifest:
        timed = "An occasion lasts" in notes and " units" not in notes
        yield from ["grid/day"] * (timed or "Each day is one occasion" in notes or "A day has" in notes)
        yield from ["grid/beep"] * ("A day has" in notes and "Reduced each day" not in notes)
        if "Unknown values were drawn" in notes:
            yield from (f"imputations/{number}/covariates" for number in range(1, len(outcomes)))
    if manifest.get("holds_data") is False and "variables" in manifest:
        counts = ("occasions", "answered", "compliance", "usable_pairs", "complete_pairs", "longest_gap")
        yield from (f"overview/attendance/{name}" for name in counts)
    if manifest.get("model", {}).get("name") == "CausalModel":
        for who, own in enumerate(outcomes):
            fitted = [which for which, one in enumerate(own) if one["loglik"] is not None]
            arrays = ("paths", "variances", "points", "roots")
            yield from (f"estimates/{who}/{which}/{name}" for which in fitted for name in arrays)
        if any(name.startswith("imputations/") for name in present):
            yield from (f"imputations/{who}" for who in range(len(outcomes)))
