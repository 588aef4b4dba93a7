"""Fit a Gaussian to a posterior by variational inference, with no gradient and no rate.

python docs/examples/variational.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastada

# Simulated patients: whether each has a disease, by age in years.
rng = np.random.default_rng(0)
age = rng.uniform(30, 80, 200)
ill = rng.random(200) < 1 / (1 + np.exp(6 - 0.1 * age))


def log_posterior(intercept, slope):
    logit = intercept + slope * age
    return np.sum(ill * logit - np.logaddexp(0, logit), axis=-1)


def draw(q, e0, e1):
    """Turn standard normal numbers into a draw from the Gaussian q."""
    return q[0] + np.exp(q[2]) * e0, q[1] + q[4] * e0 + np.exp(q[3]) * e1


def negative_elbo(q):
    return -log_posterior(*draw(q, *rng.standard_normal(2))) - q[2] - q[3]


result = fastada.minimize(negative_elbo, np.zeros(5), options={"maxfun": 5000, "history": True})
intercepts, slopes = draw(result.x, *rng.standard_normal((2, 600)))
print(f"{result.derivatives} gradient; slope {slopes.mean():.3f} +- {slopes.std():.3f} a year")

figure, (run, posterior, risk) = plt.subplots(1, 3, figsize=(9, 2.9), layout="constrained")
run.loglog(result.history.nfev, result.history.fun, ".", markersize=2)
run.set(title="The noisy objective", xlabel="evaluations")
a, b = np.meshgrid(np.linspace(-11, -2, 90), np.linspace(0.03, 0.18, 90))
exact = log_posterior(a[..., None], b[..., None])
posterior.plot(intercepts, slopes, ".", markersize=2, label="draws from the fit")
posterior.contour(a, b, exact - exact.max(), [-4.5, -2, -0.5], colors="k", linestyles="-")
posterior.set(title="The exact posterior, in black", xlabel="intercept", ylabel="slope")
posterior.legend(frameon=False, markerscale=4, loc="lower left")
ages = np.linspace(30, 80, 50)
risk.plot(ages, 1 / (1 + np.exp(-intercepts[:60] - np.outer(ages, slopes[:60]))), "C0", alpha=0.15)
risk.plot(age, ill, "k|")
risk.set(title="The risk, for 60 draws", xlabel="age in years")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "variational.png", dpi=80)
