import numpy as np
import pytest
from scipy.optimize import OptimizeWarning

from asv_bench.problems.curves import gaussian
from fastada import curve_fit, curve_fit_many
from tests.fitting.hidden import hidden
from tests.fitting.many.cases import FAINT, faint_spots, spot

X = np.linspace(-5, 5, 200)
Y = 2 * X + 1 + np.random.default_rng(0).normal(0, 0.1, 200)
TRUTH = np.array([40, 0.5, 1, 8])


@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.parametrize(
    ("model", "undetermined"),
    [
        (lambda x, c, a, b: a * x + 0 * b + c, [False, False, True]),
        (lambda x, c, a, b: (a + b) * x + c, [False, True, True]),
        (lambda x, c, a, b: a * np.exp(b) * x + c, [False, True, True]),
    ],
)
def test_undetermined_parameters_leave_the_others_their_errors(model, undetermined, traced):
    function = model if traced else lambda x, *p: model(x + 0 * len(x), *p)
    with pytest.warns(OptimizeWarning, match="could not be estimated"):
        popt, pcov = curve_fit(function, X, Y, [0.3, 0.7, 1.1])
    line, covariance = np.polyfit(X, Y, 1, cov=True)
    np.testing.assert_allclose(model(X, *popt), np.polyval(line, X), atol=1e-6)
    assert np.isinf(np.diag(pcov)).tolist() == undetermined
    assert pcov[0, 0] == pytest.approx(covariance[1, 1], rel=1e-5)


def test_no_degrees_of_freedom():
    with pytest.warns(OptimizeWarning):
        popt, pcov = curve_fit(lambda x, a, b: a * x + b, [0, 1], [1, 4])
    assert popt == pytest.approx([3, 1])
    assert np.isinf(pcov).all()


def test_an_ill_conditioned_fit_is_as_accurate_as_qr():
    x = np.linspace(1, 2, 200)
    design = np.vander(x, 10)
    q, r = np.linalg.qr(design)
    popt, pcov = curve_fit(lambda x, *p: np.polyval(p, x), x, Y, np.ones(10), 1, True)
    errors = np.linalg.norm(np.linalg.inv(r), axis=1)
    np.testing.assert_allclose(np.sqrt(np.diag(pcov)), errors, 1e-4)
    np.testing.assert_allclose((popt - np.linalg.solve(r, q.T @ Y)) / errors, 0, atol=1e-4)


def outliers(rng, mean):
    return mean + rng.normal(0, 1, 200) * np.where(rng.random(200) < 0.1, 8, 1)


@pytest.mark.parametrize(
    ("draw", "options"),
    [
        (lambda rng, mean: rng.normal(mean, 2), {}),
        (lambda rng, mean: rng.normal(mean, 6 + X), {"sigma": 6 + X, "absolute_sigma": True}),
        (lambda rng, mean: rng.poisson(mean), {"loss": "poisson"}),
        *[(outliers, {"loss": loss, "f_scale": 1.5}) for loss in ("soft_l1", "huber", "cauchy")],
        (outliers, {"loss": "arctan", "f_scale": 2.5}),
    ],
)
def test_intervals_hold_the_truth_68_times_in_100(draw, options):
    rng, mean = np.random.default_rng(0), gaussian(X, *TRUTH)
    fits = [curve_fit(gaussian, X, draw(rng, mean), 1.05 * TRUTH, **options) for _ in range(2000)]
    held = np.mean([abs(popt - TRUTH) < np.sqrt(np.diag(pcov)) for popt, pcov in fits], axis=0)
    np.testing.assert_allclose(held, 0.683, atol=0.035)


def test_poisson_intervals_hold_a_background_that_ends_at_the_edge():
    x, counts = faint_spots(1000)
    many = curve_fit_many(spot, x, counts, FAINT, loss="poisson")
    held = np.mean((abs(many.x - FAINT) < 2 * many.stderr)[many.success], axis=0)
    assert many.success.mean() > 0.98
    assert held.min() > 0.93
    assert held[:-1].max() < 0.98
    assert np.median(many.stderr[many.success, -1]) < 2.5 * many.x[many.success, -1].std()


@pytest.mark.parametrize("traced", [True, False])
def test_one_poisson_fit_at_the_edge_has_the_errors_of_many(traced):
    x, counts = faint_spots(12)
    many = curve_fit_many(spot, x, counts, FAINT, loss="poisson")
    model = spot if traced else hidden(spot)
    for y, stderr in zip(counts, many.stderr, strict=True):
        pcov = curve_fit(model, x, y, FAINT, loss="poisson")[1]
        np.testing.assert_allclose(np.sqrt(np.diag(pcov)), stderr, 0.01)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_robust_errors_when_the_noise_dwarfs_f_scale(loss):
    rng, x, truth = np.random.default_rng(0), np.linspace(0, 10, 300), np.array([2e4, 0.3])

    def decay(x, a, k):
        return a * np.exp(-k * x)

    draws = (rng.normal(decay(x, *truth), 100) for _ in range(100))
    fits = [curve_fit(decay, x, y, 1.01 * truth, loss=loss) for y in draws]
    pulls = [(popt - truth) / np.sqrt(np.diag(pcov)) for popt, pcov in fits]
    np.testing.assert_allclose(np.std(pulls, axis=0), 1, atol=0.25)


@pytest.mark.parametrize("loss", ["huber", "cauchy", "arctan"])
@pytest.mark.parametrize("f_scale", [0.3, 0.03])
def test_robust_intervals_on_few_points_with_a_narrow_loss(loss, f_scale):
    rng, x = np.random.default_rng(0), np.linspace(-5, 5, 30)
    draws = (rng.normal(gaussian(x, *TRUTH), 1) for _ in range(400))
    fits = [curve_fit(gaussian, x, y, 1.05 * TRUTH, loss=loss, f_scale=f_scale) for y in draws]
    pulls = np.abs([(popt - TRUTH) / np.sqrt(np.diag(pcov)) for popt, pcov in fits])
    assert 0.6 < np.mean(pulls < 1) < 0.72  # Student's t gives 0.67, and 0.94 below.
    assert np.mean(pulls < 2) > 0.9


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_a_robust_fit_with_one_point_to_spare(loss):
    x, y = [0, 1, 2], [1, 2.1, 3]
    plain = curve_fit(lambda x, a, b: a * x + b, x, y)[1]
    robust = curve_fit(lambda x, a, b: a * x + b, x, y, loss=loss)[1]
    np.testing.assert_allclose(robust, plain, 0.1)
