"""The container: a zip file of one JSON manifest and NumPy arrays. Nothing in it is ever run."""

import json
import os
import zipfile
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from fmtsa_jax.arguments import checked
from fmtsa_jax.errors import InputError, require_path
from fmtsa_jax.models import (
    DSEM,
    RICLPM,
    CausalFit,
    CausalModel,
    DSEMFit,
    DynamicFactor,
    LaggedMLM,
    ModeratedVAR,
    MultilevelVAR,
    StateSpaceModel,
)
from fmtsa_jax.networks import OutcomeFit
from fmtsa_jax.results import Fit, PanelFit
from fmtsa_jax.results.fit import require_fit
from fmtsa_jax.results.multilevel import MultilevelFit
from fmtsa_jax.storage import causal, format_1, multilevel, networks, outcomes, panels, samples, withholding
from fmtsa_jax.writing import replacing, require_writable

FORMAT, VERSION = "fmtsa_jax fit", 2
MOST_BYTES = 16 * 10**9
_MANIFEST = "manifest.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    AttributeError,
    ValueError,
    TypeError,
    RuntimeError,
    MemoryError,
)
# A file can name only these models.
_MODELS = {
    model.__name__: model
    for model in (ModeratedVAR, DynamicFactor, CausalModel, RICLPM, LaggedMLM, DSEM, MultilevelVAR)
}
AnyFit = Fit | CausalFit | PanelFit | MultilevelFit | OutcomeFit


@checked
def save(fit: AnyFit, path: str | os.PathLike[str], *, data: bool = True) -> Path:
    """Writes a fit that `load` restores whole.

    **The file holds the participants' answers** on the model's variables and moderators, unless `data=False`.
    Without them it still has ids, estimates and each person's counts and SDs, and gives tables and reports.
    """
    target = require_path("path", path)
    check_target(target)
    manifest, arrays = _take_apart(fit, data)
    manifest = {"format": FORMAT, "version": VERSION, "written_by": version("fmtsa_jax"), **manifest}
    manifest = (manifest if data else withholding.messages(manifest)) | {"arrays": list(arrays)}
    with replacing(target) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1, default=lambda value: np.asarray(value).tolist()))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return target


def check_target(path: Path) -> None:
    """Only an earlier fit may be replaced."""
    require_writable(path)
    if path.exists() and (path.is_dir() or path.stat().st_size):
        with suppress(*_DAMAGE), zipfile.ZipFile(path) as archive, archive.open(_MANIFEST) as manifest:
            if FORMAT.encode() in manifest.read(100):
                return
        raise InputError(f"{path} exists and is not a saved fit, so it was left alone. Choose another name.")


def load(path: str | os.PathLike[str], *, model: StateSpaceModel | None = None) -> AnyFit:
    """A file holds no code, so the fit of a `StateSpaceModel` needs that `model` again."""
    if not (path := require_path("path", path)).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MOST_BYTES / 1e9:.0f} GB.")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != FORMAT:
                raise ValueError("it is of another format")
            if manifest["version"] > VERSION:
                raise InputError(
                    f"{path} was written by a newer fmtsa_jax ({manifest['written_by']}). Upgrade to open it."
                )
            arrays = samples.Arrays()
            for name in (name for name in archive.namelist() if name.endswith(".npy")):
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
        if lacking := set(manifest["arrays"] if manifest["version"] > 1 else format_1.members(manifest, arrays)) - set(
            arrays
        ):
            raise ValueError(f"it lacks {min(lacking)}.npy")
        return _put_together(manifest, arrays, model)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} is not a whole saved fit; it may be cut short or damaged ({error}). Copy or save it again."
        ) from error


def _take_apart(fit: AnyFit, with_data: bool) -> tuple[dict[str, Any], samples.Arrays]:
    if isinstance(fit, OutcomeFit):
        manifest, arrays = _take_apart(fit.network, with_data) if fit.network else ({}, samples.Arrays())
        return manifest | outcomes.take_apart(fit, arrays, with_data), arrays
    if isinstance(fit, PanelFit):
        return panels.take_apart(fit, with_data)
    sample = fit.sample if isinstance(fit, CausalFit | MultilevelFit) else require_fit(fit).sample
    if not with_data and isinstance(fit, DSEMFit):
        sample = (fit := withholding.predictors(fit)).sample
    if not with_data:
        sample = withholding.sample(sample, fit.weights if isinstance(fit, Fit) else None)
    manifest, arrays = samples.take_apart(sample, with_data := with_data and sample.has_data)
    if isinstance(fit, MultilevelFit):
        return manifest | multilevel.take_apart(fit, arrays, with_data), arrays
    if isinstance(fit, CausalFit):
        return manifest | causal.take_apart(fit, arrays, with_data), arrays
    return manifest | networks.take_apart(fit, arrays, with_data), arrays


def _put_together(manifest: dict[str, Any], arrays: samples.Arrays, given: StateSpaceModel | None) -> AnyFit:
    if prediction := manifest.pop("prediction", None):
        return outcomes.put_together(
            prediction, arrays, _put_together(manifest, arrays, given) if "model" in manifest else None
        )
    name, options = manifest["model"]["name"], manifest["model"]["options"]
    if (name == "StateSpaceModel") != isinstance(given, StateSpaceModel):
        raise InputError(
            f"This is the fit of a {name}. Pass fm.load(path, model=...) exactly when that is your own StateSpaceModel."
        )
    model = given or _MODELS[name](**options)
    if isinstance(model, RICLPM | LaggedMLM):
        return panels.put_together(manifest, arrays, model)
    sample = samples.put_together(manifest, arrays)
    if isinstance(model, DSEM | MultilevelVAR):
        return multilevel.put_together(manifest, arrays, sample, model)
    if isinstance(model, CausalModel):
        return causal.put_together(manifest, arrays, sample, model)
    if given is not None and [*given.variables, *given.moderators] != [
        *sample.variables,
        *(one.name for one in sample.moderators),
    ]:
        raise InputError("The fit was made with other variables or moderators than this model has.")
    fit = networks.put_together(manifest, arrays, sample, model)
    if given is not None and sample.has_data and not fit.versions()[0].reproduces():
        raise InputError("This model does not give the saved likelihood, so it is not the one that was fitted.")
    return fit
