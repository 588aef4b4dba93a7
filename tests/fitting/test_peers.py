"""Other packages' models, and the real data that they ship, against their own answers."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import importorskip

from fastada import curve_fit, curve_fit_many
from tests.tracing.checked import trace

X = np.linspace(0.1, 5, 50)


def assert_exact_slopes(model, x, p):
    """`trace` raises unless the model is elementwise, and compares its values."""
    slopes = trace(model, x, p).differentiated().evaluator(x)(p)[1:]
    expected = [(model(x, *p + h) - model(x, *p - h)) / 2e-6 for h in 1e-6 * np.eye(len(p))]
    assert_allclose(slopes, expected, 0, 1e-7 * (1 + np.abs(expected).max()))


def test_every_line_shape_of_lmfit_is_elementwise():
    lineshapes = importorskip("lmfit.lineshapes")
    for name in set(lineshapes.functions) - {"gaussian2d"}:
        shape = getattr(lineshapes, name)
        defaults = [value for value in shape.__defaults__ if not isinstance(value, str)]
        assert_exact_slopes(shape, X, 1.13 * np.array([value or 0.7 for value in defaults]))


@pytest.mark.parametrize(
    "name",
    [
        *("Gaussian1D", "Lorentz1D", "Voigt1D", "Moffat1D", "Sersic1D", "Const1D", "Sine1D"),
        *("PowerLaw1D", "BrokenPowerLaw1D", "Schechter1D", "Polynomial1D", "Chebyshev1D"),
        *("Gaussian2D", "Moffat2D", "Sersic2D", "AiryDisk2D", "Polynomial2D"),
    ],
)
def test_astropys_models_are_elementwise(name):
    kind = getattr(importorskip("astropy.modeling.models"), name)
    model = kind(2) if name.startswith(("Polynomial", "Chebyshev")) else kind()
    x = np.array([X, X[::-1]])[: model.n_inputs]
    p = 1.13 * np.where(model.parameters, model.parameters, 0.4)
    assert_exact_slopes(lambda x, *p: model.evaluate(*x, *p), x, p)


def test_dipys_diffusion_scan():
    dti, files = importorskip("dipy.reconst.dti"), importorskip("dipy.data").get_fnames
    scan, bvals, bvecs = files(name="small_64D")
    gradients = importorskip("dipy.io").read_bvals_bvecs(bvals, bvecs)
    table = importorskip("dipy.core.gradients").gradient_table(gradients[0], bvecs=gradients[1])
    signal = np.maximum(importorskip("dipy.io.image").load_nifti(scan)[0].reshape(1000, -1), 1.0)
    design = dti.design_matrix(table)
    start = dti.ols_fit_tensor(design, signal, return_lower_triangular=True)[0]
    expected = dti.nlls_fit_tensor(design, signal, return_lower_triangular=True)[0]

    result = curve_fit_many(lambda b, *d: np.exp(b @ d), design, signal, start)
    assert result.reason is None and result.success.all()
    assert_allclose((result.x - expected) / result.stderr, 0, atol=0.01)


def test_impedance_pys_battery_spectrum():
    shipped = importorskip("impedance.tests.test_preprocessing")
    keep = shipped.Z_correct.imag < 0
    f, z = shipped.frequencies[keep], shipped.Z_correct[keep]
    p0, circuit = [0.01, 0.01, 100, 0.01, 0.05, 100, 1], "R0-p(R1,C1)-p(R2-Wo1,C2)"
    fitting = importorskip("impedance.models.circuits.fitting")
    expected, errors = fitting.circuit_fit(f, z, circuit, p0, gtol=1e-15)

    def battery(f, r0, r1, c1, r2, z0, tau, c2):
        s = 2j * np.pi * f
        warburg = z0 / (np.sqrt(s * tau) * np.tanh(np.sqrt(s * tau)))
        return r0 + 1 / (1 / r1 + s * c1) + 1 / (1 / (r2 + warburg) + s * c2)

    popt, pcov, info = curve_fit(battery, f, z, p0, bounds=(0, np.inf), full_output=True)[:3]
    assert info["derivatives"] == "traced"
    assert_allclose((popt - expected) / errors, 0, atol=0.01)
    assert_allclose(np.sqrt(pcov.diagonal()), errors, 0.01)


def test_lifefits_fluorescence_decay():
    tcspc = importorskip("lifefit.tcspc")
    data = Path(tcspc.__file__).parent / "data"
    theirs = tcspc.Lifetime.from_filenames(data / "lifetime/Atto550_DNA.txt", data / "IRF/irf.txt")
    theirs.reconvolution_fit([1, 5], verbose=False)
    expected, errors = theirs.fit_param, theirs.fit_param_std
    (_, channels, counts, _), response = theirs.fluor.T, theirs.irf[:, 2]

    def decay(t, shift, tau1, tau2, a1, a2, offset):
        pulse = np.fft.rfft(np.interp(t - shift, t, response, response[-1]))
        emission = a1 * np.exp(-t / tau1) + a2 * np.exp(-t / tau2)
        return np.fft.irfft(np.fft.rfft(emission) * pulse, len(t)) + offset

    step = theirs.ns_per_chan
    p0 = [0.5, 1 / step, 5 / step, 0.1, 0.1, 0]
    popt, pcov, info = curve_fit(decay, channels, counts, p0, full_output=True)[:3]
    assert info["derivatives"] == "traced"
    assert_allclose((popt[1:3] * step - expected["tau"]) / errors["tau"], 0, atol=0.05)
    assert_allclose(np.sqrt(pcov.diagonal()[1:3]) * step, errors["tau"], 0.01)
    assert_allclose(popt[3:5] / popt[3:5].sum(), expected["ampl"], 1e-3)
