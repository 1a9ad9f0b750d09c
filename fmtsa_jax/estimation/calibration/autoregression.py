"""The regression of `engine.linearisation` for a large autoregression, without a filter for each parameter.

An answer's prediction depends only on the rows since the state was last known. For each such row, let U map a change
in its predicted state to the answer's whitened mean, and let w be the score that the answers in between give that
state. Changes da and dP in the row's predicted moments then move the whitened covariance by U dP U', and the whitened
mean by U (da + dP w). With w as a last row of U, both are entries of one product, which pairs two of its rows.
"""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from fmtsa_jax.engine.linearisation import covariance_rows, inverse_root
from fmtsa_jax.engine.tiles import Autoregression
from fmtsa_jax.estimation import parallel
from fmtsa_jax.estimation.calibration.design import Design, Regression, in_rounds
from fmtsa_jax.estimation.calibration.filtered import Filtered, Slopes, filtered
from fmtsa_jax.estimation.information.restarts import MOST_STATES
from fmtsa_jax.estimation.information.unrolled import Unrolled, sites_of
from fmtsa_jax.estimation.series import Ragged, Series
from fmtsa_jax.estimation.stretches import Stretches

# Numbers that one thread holds at a time, in its pairs of an answer and a row.
_CELLS = 2**22
# With fewer parameters, or more pairs for each row, a filter for each parameter is quicker.
FEWEST_PARAMETERS, _MOST_PAIRS = 60, 4


class ExactDesign(Design):
    """Its columns are cells of the model's grid, term by term: the levels', the lags', and last the innovations'."""

    def __init__(self, model: Autoregression, series: Series, extra: Float[np.ndarray, "item row"]) -> None:
        super().__init__(series)
        self._model, self._series, self._extra, items = model, series, extra, model.still.items
        kinds = (model.level_terms, model.level), (model.terms, model.lag), (model.terms, model.innovation)
        self._columns = [(terms[:, None] * model.grid[1] + cells).ravel() for terms, cells in kinds]
        self._sites = sites_of(model, series)
        found = Stretches.of(series, model.still.memory or 0)
        self._stretches = found = Stretches(*(array[found.sign > 0] for array in found))
        self._owner = series.people.owner_of(found.first)
        self._number = np.full(len(series.begins), -1)
        self._number[self.rows] = np.arange(len(self.rows))
        runs = Ragged(found.length)
        answers = self._number[runs.spread(found.first) + runs.positions()] >= 0
        self._pairs = runs.total((runs.positions() + 1) * answers)

        left, right, weights = covariance_rows(items)
        self._left, self._right = np.r_[:items, left], np.r_[[items] * items, right]
        self._weights = np.r_[np.ones(items), weights]
        columns = sum(map(len, self._columns))
        self._sizes = len(self._left) * (runs.total(answers) * columns + 3 * self._pairs * len(model.innovation))

    @property
    def suits(self) -> Bool[np.ndarray, " person"]:
        """For whom it is quicker than differences. It goes person by person, so that no result depends on the batch."""
        people = Ragged(np.bincount(self._owner, minlength=len(self._series)))
        few = people.total(self._pairs) <= _MOST_PAIRS * people.total(self._stretches.length)
        small = people.reduce(np.maximum, self._sizes, 0) <= 16 * _CELLS
        return few & small & (self._model.still.states <= MOST_STATES)

    def basis(self, directions: np.ndarray) -> np.ndarray:
        return directions[..., np.concatenate(self._columns)].mT

    def map[Result](
        self, work: Callable[[Regression], Result], vectors: np.ndarray, directions: np.ndarray, people: np.ndarray
    ) -> Iterator[Result]:
        @np.errstate(all="ignore")
        def call(chosen: np.ndarray) -> Result:
            own, person = Stretches(*(array[chosen] for array in self._stretches)), self._owner[chosen[0]]
            opens, vector = own.first == self._series.people.starts[person], vectors[np.searchsorted(people, person)]
            part = Unrolled(self._model, self._series, self._sites, own, opens, vector)
            return work(self._regression(filtered(part)))

        theirs = (np.arange(*np.searchsorted(self._owner, [person, person + 1])) for person in people)
        parts = [own[part] for own in theirs for part in parallel.split(self._sizes[own], _CELLS, len(own))]
        return in_rounds(call, parts)

    def _regression(self, found: Filtered) -> Regression:
        items, number = self._model.still.items, self._number[found.rows]
        at = np.flatnonzero((number >= 0) & (found.innovation.site >= 0))
        whiten, depth = _whitening(found, at), found.steps.stretches.positions()[at] + 1
        levels, lags, innovations = map(len, self._columns)
        errors = whiten @ found.errors[at].mT
        means = np.zeros((len(at) + 1, items, levels + lags + innovations + 2))
        means[:-1, :, 0] = (whiten @ self._extra.T[found.rows[at], :, None])[..., 0]
        means[:-1, :, 1 : 1 + levels], means[:-1, :, -1] = -errors[..., 1:], errors[..., 0]
        left, right, weights = covariance_rows(items)
        residuals = (
            errors[:, left, 0] * errors[:, right, 0] - (whiten[:, left, right] != 0) * (left == right)
        ) * weights

        # Straight after a known state, a row's covariance is the innovation's, and depends on nothing else.
        follows_known, apart = (depth == 1) & ~self._series.begins[found.rows[at]], []
        for direct in np.unique(follows_known).tolist():
            places = np.flatnonzero(follows_known == direct)
            covs = np.zeros((len(places) + 1, len(left), lags * (not direct) + innovations + 1))
            covs[:-1, :, -1] = residuals[places]
            for size in np.unique(depth[places]):
                own = places[alike := np.flatnonzero(depth[places] == size)]
                by_lag, by_innovation = self._changes(found, at[own, None] - np.arange(size), whiten[own], direct)
                means[own, :, 1 + levels : 1 + levels + lags] = by_lag[:, :items]
                means[own, :, -1 - innovations : -1] = by_innovation[:, :items]
                covs[alike, :, -1 - innovations : -1] = by_innovation[:, items:]
                if not direct:
                    covs[alike, :, :lags] = by_lag[:, items:]
            apart.append((places, covs))
        return Regression(number[at], means, apart)

    def _changes(
        self, found: Filtered, rows: Int[np.ndarray, "answer back"], whiten: np.ndarray, direct: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """In the lags and the innovations, as (answer, moment, column). If `direct`, lags move only the means."""
        (count, depth), items, lags = rows.shape, whiten.shape[1], len(self._model.lag)
        (predicted, carried), terms = _reach(found, rows, whiten), found.terms[rows]

        # A lag's cell (i, j) adds the earlier state j to the mean of state i, and its covariances to those of i.
        both = np.c_[self._left, self._right][: items if direct else None]
        inputs = carried @ found.before_cov[rows]
        inputs[:, :, -1] += found.before_mean[rows]
        inputs = inputs.swapaxes(1, 2)[:, both[:, ::-1]] * self._weights[: len(both), None, None, None]
        outputs = (terms[:, :, None, :, None] * predicted[..., None, :items]).swapaxes(1, 2)[:, both]
        outputs, inputs = (array.reshape(count, len(both), 2 * depth, -1) for array in (outputs, inputs))
        by_lag = (outputs.mT @ inputs).reshape(count, len(both), -1, lags)

        ordinary = predicted[..., :items] * (found.innovation.site[rows] >= 0)[..., None, None]
        by_innovation = terms[:, None].mT @ self._paired(ordinary, found.innovation, rows).swapaxes(1, 2)
        if found.restart is not None and len(own := np.flatnonzero(found.restart.site[rows[:, -1]] >= 0)):
            bordered = np.pad(predicted[own, -1], [(0, 0), (0, 0), (0, 1)])
            bordered[:, -1, -1] = 1
            settled = terms[own, -1, None, :, None] * self._paired(bordered, found.restart, rows[own, -1])[:, :, None]
            by_lag[own] += settled[..., :lags]
            by_innovation[own] += settled[..., lags:]
        return by_lag.reshape(count, len(both), -1), by_innovation.reshape(count, len(self._left), -1)

    def _paired(
        self, reach: Float[np.ndarray, "*pairs item+1 size"], slopes: Slopes, rows: Int[np.ndarray, "*pairs"]
    ) -> Float[np.ndarray, "*pairs moment cell"]:
        """reach @ slope @ reach', for each cell's slope."""
        _, size, _, cells = slopes.values.shape
        flat = slopes.values.reshape(-1, size, size * cells)
        half = reach[..., :-1, :] @ (flat[0] if len(flat) == 1 else flat[slopes.site[rows]])
        whole = reach[..., None, :, :] @ half.reshape(*half.shape[:-1], size, cells)
        return whole[..., self._left, self._right, :] * self._weights[:, None]


def _whitening(found: Filtered, rows: Int[np.ndarray, " answer"]) -> Float[np.ndarray, "answer item item"]:
    """For the prediction errors. A skipped item's row and column are 0."""
    answered, items = ~np.isnan(found.steps.answers[rows, 0]), found.errors.shape[2]
    transition = found.steps.transition[rows, :items]
    cov = transition @ found.before_cov[rows] @ transition.mT + found.steps.innovation_cov[rows, :items, :items]
    cov = np.where(answered[:, None] & answered[..., None], cov, np.eye(items))
    return np.moveaxis(inverse_root(np.moveaxis(cov, 0, -1)), -1, 0) * answered[:, None]


def _reach(
    found: Filtered, rows: Int[np.ndarray, "answer back"], whiten: np.ndarray
) -> Float[np.ndarray, "2 answer back item+1 state"]:
    """U above w: for each row's predicted state, and for the state before that row."""
    items = whiten.shape[1]
    reach = predicted, carried = np.zeros((2, *rows.shape, items + 1, found.score.shape[1]))
    predicted[:, 0, :items, :items] = whiten
    for back, own in enumerate(rows.T):
        if back:
            predicted[:, back] = carried[:, back - 1] @ found.remainder[own]
            predicted[:, back, -1] += found.score[own]
        carried[:, back] = predicted[:, back] @ found.steps.transition[own]
    return reach
