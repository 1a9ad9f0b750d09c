import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dense import Dense, random_cov, random_system
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov

from fmtsa_jax import engine
from fmtsa_jax.engine import Gaussian, Occasion, System, constant, segments


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def answers_with_gaps(rng, length, items):
    answers = rng.normal(size=(length, items))
    answers[rng.random(answers.shape) < 0.25] = np.nan
    answers[3] = np.nan
    return answers


SHAPES = {
    "general": {"states": 2, "items": 3},
    "many items": {"states": 2, "items": 6},
    "exact measurement": {"states": 4, "items": 2, "loading": False, "error": False},
    "exact with loadings": {"states": 3, "items": 2, "error": False},
    "errors without loadings": {"states": 2, "items": 2, "loading": False},
    "restarts": {"states": 2, "items": 2, "restart": True},
    "large": {"states": 10, "items": 10, "loading": False, "error": False},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_filter_and_smoother_equal_dense_conditioning(shape):
    rng = np.random.default_rng(1)
    system = random_system(rng, 7, **SHAPES[shape])
    answers = answers_with_gaps(rng, 7, SHAPES[shape]["items"])
    truth = Dense(system, answers)
    result, smoothed = jax.jit(lambda *given: (engine.kalman_filter(*given), engine.smooth(*given)))(system, answers)
    assert_allclose(result.loglik, truth.loglik(), rtol=1e-10)
    for time in range(7):
        for ours, rows in [(result.predicted, time), (result.filtered, time + 1), (smoothed, 7)]:
            assert_allclose(ours.mean[time], truth.state(time, rows).mean, atol=1e-8)
            assert_allclose(ours.cov[time], truth.state(time, rows).cov, atol=1e-8)


def test_diffuse_start_equals_generalised_least_squares():
    rng = np.random.default_rng(2)
    system = random_system(rng, 8, states=3, items=1)._replace(diffuse=np.eye(3)[:, :2])
    answers = rng.normal(size=(8, 1)) + 100
    answers[4] = np.nan
    truth = Dense(system, answers)
    result, smoothed = jax.jit(lambda *given: (engine.kalman_filter(*given), engine.smooth(*given)))(system, answers)
    assert_allclose(result.loglik, truth.loglik(), rtol=1e-9)
    assert np.isnan(result.filtered.mean[0]).all(), "one answer cannot determine two directions"
    for ours, time, rows in [(smoothed, 0, 8), (smoothed, 4, 8), (result.filtered, 1, 2), (result.predicted, 5, 5)]:
        assert_allclose(ours.mean[time], truth.state(time, rows).mean, rtol=1e-7)
        assert_allclose(ours.cov[time], truth.state(time, rows).cov, rtol=1e-7)


def test_loglik_is_the_joint_density_with_large_means_and_correlated_errors():
    occasion = Occasion(
        np.array([[0.5, 0.1], [-0.2, 0.3]]),
        np.array([[4.0, 1.0], [1.0, 3.0]]),
        item_intercept=np.array([50.0, 48.0]),
        error_cov=np.array([[2.0, 1.2], [1.2, 1.5]]),
    )
    system = System(constant(occasion), Gaussian(np.zeros(2), np.eye(2)))
    answers = np.array([[51, 47], [53, np.nan], [49, 50], [np.nan, np.nan], [46, 45], [52, 49]])
    assert_allclose(engine.loglik(system, answers), Dense(system, answers).loglik(), rtol=1e-12)


def test_loglik_equals_openmx_when_the_step_depends_on_the_row():
    moderator = np.array([1.0, 0, 1, 1, 1, 0])[:, None]
    occasions = Occasion(
        transition=(0.5 + 0.2 * moderator)[..., None],
        innovation_cov=(1 + 0.5 * moderator)[..., None],
        state_intercept=0.3 * moderator,
        item_intercept=-0.4 * moderator,
        error_cov=np.full((1, 1, 1), 0.1),
    )
    answers = np.array([0.8, np.nan, -0.3, 1.1, np.nan, 0.4])[:, None]
    loglik = engine.loglik(System(occasions, Gaussian(np.ones(1), np.full((1, 1), 2.0))), answers)
    assert_allclose(-2 * loglik, 10.92407056, atol=1e-8)


def test_what_a_masked_cell_holds_changes_neither_value_nor_gradient():
    rng = np.random.default_rng(3)
    system = random_system(rng, 20, states=2, items=2)
    answers, answered = rng.normal(size=(20, 2)), rng.random((20, 2)) > 0.3
    evaluate = jax.jit(jax.value_and_grad(engine.loglik))
    first, *others = (
        np.concatenate(
            [np.ravel(leaf) for leaf in jax.tree.leaves(evaluate(system, np.where(answered, answers, junk), answered))]
        )
        for junk in (0, -100, np.nan, np.inf)
    )
    assert np.isfinite(first).all()
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("kind", ["exact", "error", "diffuse", "stationary"])
def test_gradient_and_hessian_equal_differences_of_the_dense_likelihood(kind):
    rng = np.random.default_rng(4)
    base = random_system(rng, 6, states=2, items=2, loading=kind == "error", error=kind == "error")
    answers, spread = answers_with_gaps(rng, 6, 2), random_cov(rng, 2)

    def build(theta, stationary):
        occasions = base.occasions._replace(
            transition=base.occasions.transition * theta[0],
            innovation_cov=base.occasions.innovation_cov + theta[1] * spread[None],
            state_intercept=base.occasions.state_intercept + theta[2],
        )
        start = stationary(jax.tree.map(lambda array: array[0], occasions)) if kind == "stationary" else base.start
        return System(occasions, start, diffuse=np.eye(2)[:, :1] if kind == "diffuse" else None)

    def lyapunov(occasion):
        mean = np.linalg.solve(np.eye(2) - occasion.transition, occasion.state_intercept)
        return Gaussian(mean, solve_discrete_lyapunov(occasion.transition, occasion.innovation_cov))

    def differences(function, theta, step=1e-4):
        return np.array([(function(theta + move) - function(theta - move)) / (2 * step) for move in step * np.eye(3)])

    def truth(theta):
        return Dense(build(theta, lyapunov), answers).loglik()

    def ours(theta):
        return engine.loglik(build(theta, engine.stationary), answers)

    theta = np.array([0.9, 0.3, 0.1])
    gradient, hessian = jax.jit(lambda at: (jax.grad(ours)(at), jax.hessian(ours)(at)))(theta)
    assert_allclose(gradient, differences(truth, theta), rtol=1e-6)
    assert_allclose(hessian, differences(lambda at: differences(truth, at), theta), rtol=1e-4, atol=1e-5)


def test_vmap_gives_each_series_its_own_result():
    rng = np.random.default_rng(5)
    systems = [random_system(rng, 6, states=2, items=2, restart=True) for _ in range(3)]
    answers = np.stack([answers_with_gaps(rng, 6, 2) for _ in systems])
    batch = jax.jit(jax.vmap(engine.loglik))(jax.tree.map(lambda *arrays: np.stack(arrays), *systems), answers)
    assert_allclose(batch, [Dense(*pair).loglik() for pair in zip(systems, answers, strict=True)], rtol=1e-10)


def test_results_follow_the_type_of_the_inputs():
    rng = np.random.default_rng(6)
    system, answers = random_system(rng, 6, states=2, items=2), answers_with_gaps(rng, 6, 2)
    single = jax.tree.map(lambda array: array.astype(np.float32), (system, answers))
    loglik, smoothed = jax.jit(lambda *given: (engine.loglik(*given), engine.smooth(*given)))(*single)
    assert loglik.dtype == smoothed.cov.dtype == jnp.float32
    assert_allclose(loglik, Dense(system, answers).loglik(), rtol=1e-4)


def test_stationary_distribution_solves_its_equation_or_falls_back():
    transition, cov = np.array([[0.98, 0.3], [0.0, -0.5]]), np.array([[1.0, 0.2], [0.2, 2.0]])
    settled = engine.stationary(Occasion(transition, cov, np.array([2.0, 3.0])))
    assert_allclose(settled.cov, solve_discrete_lyapunov(transition, cov), rtol=1e-12)
    assert_allclose(settled.mean, np.linalg.solve(np.eye(2) - transition, [2, 3]), rtol=1e-12)
    for root in (1.0, 1.3):
        assert np.isnan(engine.stationary(Occasion(root * np.eye(2), cov)).cov).all()
        assert_allclose(engine.stationary(Occasion(root * np.eye(2), cov), Gaussian(np.ones(2), cov)).cov, cov)


def assert_draws_follow(draws, truth):
    """Every mean and covariance lies within 4.5 Monte Carlo errors."""
    count, sd = len(draws), np.sqrt(np.maximum(np.diag(truth.cov), 0))
    assert (abs(draws.mean(0) - truth.mean) <= 4.5 * sd / np.sqrt(count) + 1e-7).all()
    assert (abs(np.cov(draws.T) - truth.cov) <= 4.5 * np.outer(sd, sd) * np.sqrt(2 / count) + 1e-7).all()


@pytest.mark.parametrize("kind", ["restarts", "exact measurement", "diffuse"])
def test_sampled_paths_have_the_joint_conditional_distribution(kind):
    rng = np.random.default_rng(7)
    shape = SHAPES.get(kind, SHAPES["general"])
    system = random_system(rng, 5, **shape)._replace(diffuse=np.eye(2) if kind == "diffuse" else None)
    answers = answers_with_gaps(rng, 5, shape["items"])
    keys = jax.random.split(jax.random.key(0), 8000)
    draws = jax.jit(jax.vmap(lambda key: engine.sample_states(key, system, answers)))(keys)
    assert_draws_follow(np.asarray(draws).reshape(len(keys), -1), Dense(system, answers).joint())


def test_simulated_answers_have_the_joint_distribution():
    system = random_system(np.random.default_rng(8), 4, states=2, items=3, restart=True)
    keys = jax.random.split(jax.random.key(0), 8000)
    draws = jax.jit(jax.vmap(lambda key: engine.simulate(key, system, 4).answers))(keys)
    truth = Dense(system, np.zeros((4, 3)))
    assert_draws_follow(np.asarray(draws).reshape(len(keys), -1), Gaussian(truth.mean, truth.cov))


def test_simulator_filter_and_smoother_switch_at_the_same_step():
    transition = np.where(np.arange(6) >= 3, 0.9, 0.0).reshape(6, 1, 1)
    system = System(Occasion(transition, np.ones((1, 1, 1))), Gaussian(np.zeros(1), np.ones((1, 1))))
    keys = jax.random.split(jax.random.key(1), 8000)
    paths = np.asarray(jax.vmap(lambda key: engine.simulate(key, system, 6).answers[:, 0])(keys))
    slopes = [np.polyfit(paths[:, time - 1], paths[:, time], 1)[0] for time in range(1, 6)]
    assert_allclose(slopes, [0, 0, 0.9, 0.9, 0.9], atol=0.05)
    assert_allclose(engine.kalman_filter(system, np.ones((6, 1))).predicted.mean[:, 0], [0, 0, 0, 0.9, 0.9, 0.9])
    only_row_three = np.where(np.arange(6) == 3, 1.0, np.nan)[:, None]
    assert_allclose(engine.smooth(system, only_row_three).mean[:4, 0], [0, 0, 0.9 / 1.81, 1], atol=1e-12)


def test_a_missing_time_axis_is_named():
    system = System(Occasion(np.eye(2), np.eye(2)), Gaussian(np.zeros(2), np.eye(2)))
    with pytest.raises(ValueError, match="leading time axis"):
        engine.loglik(system, np.zeros((2, 2)))


def test_the_tests_hold_arrays_to_their_annotated_shapes():
    with pytest.raises(TypeError, match="do not fit their annotations"):
        segments.position_in_run(np.ones((1, 1), bool))
