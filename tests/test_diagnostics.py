import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fmtsa_jax as fm


@pytest.fixture(scope="module")
def autoregression():
    """An AR(1) whose mean depends on x, with one skipped occasion."""
    frame = oracle.series(skipped=0)
    frame.loc[100, "a"] = np.nan
    fit = fm.ModeratedVAR(["a"], ["x"], moderate=["mean"]).fit(oracle.people(frame))
    mean, lag, variance, shift = fit.tidy()["estimate"]
    return fit, (frame["a"] - mean - shift * frame["x"]).to_numpy(), (mean, lag, variance, shift)


def test_residuals_are_standardised_prediction_errors(autoregression):
    fit, deviation, (_, lag, variance, _) = autoregression
    residuals = fit.residuals().set_index("occasion")["residual"]
    assert_allclose(residuals.loc[1:99], (deviation[1:100] - lag * deviation[:99]) / np.sqrt(variance), atol=1e-9)
    assert residuals[101] == pytest.approx((deviation[101] - lag**2 * deviation[99]) / np.sqrt(variance * (1 + lag**2)))
    assert 100 not in residuals.index
    assert fit.diagnostics()["normality_p"][0] == pytest.approx(stats.jarque_bera(residuals).pvalue)


def test_smoothed_states_bridge_a_gap(autoregression):
    fit, deviation, (mean, lag, variance, shift) = autoregression
    states, x = fit.states().set_index("occasion"), oracle.series(skipped=0)["x"][100]
    bridged = mean + shift * x + lag * (deviation[99] + deviation[101]) / (1 + lag**2)
    assert_allclose(states.loc[100, ["estimate", "se"]].astype(float), [bridged, np.sqrt(variance / (1 + lag**2))])
    assert_allclose(states["estimate"].drop(100), states["observed"].drop(100))


def test_forecasts_decay_to_the_mean_at_the_given_moderators(autoregression):
    fit, deviation, (mean, lag, variance, shift) = autoregression
    forecast, steps = fit.forecast(3, {"x": [1, 0, 1]}), np.arange(1, 4)
    assert list(forecast["occasion"]) == [300, 301, 302]
    assert_allclose(forecast["estimate"], mean + shift * np.array([1, 0, 1]) + lag**steps * deviation[-1])
    from_innovations = np.sqrt(variance * (lag ** (2 * steps - 2)).cumsum())
    assert ((forecast["se"] > from_innovations) & (forecast["se"] < 1.03 * from_innovations)).all()


def test_a_forecast_forgets_the_evening_when_nights_are_breaks():
    fit = fm.ModeratedVAR(["a"]).fit(fm.Diary(oracle.series(299, skipped=0), day="day", beep="beep"))
    tonight, morning = fit.forecast(2)["estimate"]
    assert morning == pytest.approx(fit.tidy()["estimate"][0]) and tonight != pytest.approx(morning)


def test_the_autocorrelation_test_holds_its_level_and_notices_a_missing_lag():
    design = oracle.people(*[pd.DataFrame({"t": range(300)})] * 400)
    rates = []
    for second in (0, 0.35):
        diary = fm.ModeratedVAR(["y"], lags=2).simulate(
            {"y[-1] -> y": 0.4, "y[-2] -> y": second}, design, compliance=0.8
        )
        rates.append((fm.ModeratedVAR(["y"]).fit(diary).diagnostics()["autocorrelation_p"] < 0.05).mean())
    assert 0.02 < rates[0] < 0.09 and rates[1] > 0.8


def test_forecast_error_uses_only_earlier_answers_for_its_estimates():
    frame = oracle.series(400, skipped=0).eval("a = a + 6 * x")
    table = (
        fm.forecast_error(fm.ModeratedVAR(["a", "b"], ["x"]), oracle.people(frame))
        .query("variable == 'a'")
        .set_index("model")
    )
    mean, lag, _ = fm.ModeratedVAR(["a"]).fit(oracle.people(frame[:300])).tidy()["estimate"]
    errors = (frame["a"] - mean - lag * (frame["a"].shift() - mean))[300:]
    assert_allclose(
        table.loc["AR(1)", ["n", "rmse", "mae"]].astype(float),
        [100, np.sqrt((errors**2).mean()), errors.abs().mean()],
        rtol=1e-5,
    )
    assert table["relative"]["moderated VAR"] < 0.8 < table["relative"]["VAR"]
