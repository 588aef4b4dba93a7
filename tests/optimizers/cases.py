"""The conformance table, and a naive NumPy reference written from the papers."""

import numpy as np

from fastada import AdaDelta, AdaGrad, Adam, RMSProp
from fastada.rules.schedules import InverseSqrt, OneMinusInverse

SHARED = [{}, {"lr": 0.03, "eps": 1e-3}, {"weight_decay": 0.1}, {"maximize": True}]
SHARED += [{"maximize": True, "weight_decay": 0.1}, {"lr": InverseSqrt(0.02)}]
RHOS = [{"rho": 0.5}, {"rho": OneMinusInverse(0.5)}]
IN_SQRT = {"eps_in_sqrt": True, "eps": 1e-3}
DECOUPLED = {"decoupled_weight_decay": True, "weight_decay": 0.3}
BETAS = [{"momentum": 0.5, "rho": 0.8}, {"momentum": 0.0, "rho": 0.0}]

# Each form of each rule, with its own options. It is also tried with all of SHARED.
FORMS = [
    (AdaDelta, {}, RHOS),
    (AdaDelta, {"numerator": "parameter", "lr": 0.01}, RHOS),
    (RMSProp, {}, [*RHOS, IN_SQRT]),
    (RMSProp, {"centered": True}, [{"rho": 0.8}, RHOS[1], IN_SQRT]),
    (RMSProp, {"momentum": 0.9}, [*RHOS, IN_SQRT]),
    (RMSProp, {"centered": True, "momentum": 0.5}, [{"rho": 0.8}, RHOS[1], IN_SQRT]),
    (AdaGrad, {}, [{"lr_decay": 0.1}, {"initial_accumulator_value": 2.0}, IN_SQRT]),
    (AdaGrad, {"decay": 0.9}, [IN_SQRT]),
    (Adam, {}, [*BETAS, DECOUPLED, DECOUPLED | {"maximize": True}]),
    (Adam, {"amsgrad": True}, [*BETAS, DECOUPLED]),
]
BASIC = [(rule, form) for rule, form, _ in FORMS]
CASES = [(rule, form | extra) for rule, form, own in FORMS for extra in SHARED + own]
DTYPES = ["float32", "float64", "complex64", "complex128"]


def torch_has(options):
    ours_only = {"numerator", "decay", "eps_in_sqrt"}
    return not ours_only & set(options) and not any(map(callable, options.values()))


def in_torch(rule, options):
    """Return torch's name for a rule, and the options under torch's names."""
    options = dict(options)
    if rule is RMSProp and "rho" in options:
        options["alpha"] = options.pop("rho")
    if rule is Adam:
        options["betas"] = options.pop("momentum", 0.9), options.pop("rho", 0.999)
    names = {AdaDelta: "Adadelta", RMSProp: "RMSprop", AdaGrad: "Adagrad", Adam: "Adam"}
    return names[rule], options


TORCH_CASES = [(rule, options) for rule, options in CASES if torch_has(options)]


def case_id(value):
    return getattr(value, "__name__", None) or str(value)


def draw(shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *np.empty(shape).shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def reals(array):
    """A float64 copy, with complex numbers as pairs."""
    return np.ascontiguousarray(array).view(array.real.dtype).astype(np.float64)


def assert_tracks(x, expected):
    """Allow the rounding that some hundreds of steps gather, and no more."""
    tolerance = 500 * np.finfo(x.dtype).eps
    np.testing.assert_allclose(reals(x), expected, rtol=tolerance, atol=tolerance)


def reference(rule, options, x, grads, lower=-np.inf, upper=np.inf):
    """Return x after all the steps, in float64."""
    step = REFERENCES[rule]
    x, state = reals(x), {}
    for t, g in enumerate(grads, 1):
        now = {name: value(t) if callable(value) else value for name, value in options.items()}
        g = -reals(g) if now.pop("maximize", False) else reals(g)
        decay = now.pop("weight_decay", 0) * x
        if now.pop("decoupled_weight_decay", False):
            now["shrink"] = decay
        else:
            g = g + decay
        x = np.clip(x - step(x, g, t, state, **now), lower, upper)
    return x


def _average(state, name, rho, value):
    state[name] = rho * state.get(name, 0) + (1 - rho) * value
    return state[name]


def _root(value, eps, eps_in_sqrt):
    return np.sqrt(value + eps) if eps_in_sqrt else np.sqrt(value) + eps


def _adadelta(x, g, t, state, lr=1.0, rho=0.9, eps=1e-6, numerator="update"):
    v = _average(state, "v", rho, g**2)
    u = _average(state, "u", rho, x**2) if numerator == "parameter" else state.get("u", 0)
    d = g * np.sqrt(u + eps) / np.sqrt(v + eps)
    if numerator == "update":
        _average(state, "u", rho, d**2)
    return lr * d


def _rmsprop(
    x, g, t, state, lr=0.01, rho=0.99, eps=1e-8, centered=False, momentum=0, eps_in_sqrt=False
):
    v = _average(state, "v", rho, g**2)
    if centered:
        v = v - _average(state, "m", rho, g) ** 2
    state["b"] = momentum * state.get("b", 0) + g / _root(v, eps, eps_in_sqrt)
    return lr * state["b"]


def _adagrad(
    x, g, t, state, lr=0.01, eps=1e-10, lr_decay=0, decay=1, eps_in_sqrt=False,
    initial_accumulator_value=0,
):  # fmt: skip
    state["s"] = decay * state.get("s", initial_accumulator_value) + g**2
    return lr / (1 + (t - 1) * lr_decay) * g / _root(state["s"], eps, eps_in_sqrt)


def _adam(x, g, t, state, lr=0.001, momentum=0.9, rho=0.999, eps=1e-8, amsgrad=False, shrink=0):
    m, v = _average(state, "m", momentum, g), _average(state, "v", rho, g**2)
    if amsgrad:
        v = state["largest"] = np.maximum(state.get("largest", 0), v)
    return lr * (m / (1 - momentum**t) / (np.sqrt(v / (1 - rho**t)) + eps) + shrink)


REFERENCES = {AdaDelta: _adadelta, RMSProp: _rmsprop, AdaGrad: _adagrad, Adam: _adam}


def run(rule, options, x, grads, **extra):
    """Step a copy of x through all the gradients, and return it."""
    x = x.copy()
    optimizer = rule(x, **options, **extra)
    for g in grads:
        optimizer.step(g)
    return x


def snapshot(optimizer):
    """All that a refused call must leave alone, for `np.testing.assert_equal`."""
    params = optimizer.params
    arrays = params.values() if isinstance(params, dict) else params
    arrays = [params] if isinstance(params, np.ndarray) else arrays
    return [array.copy() for array in arrays], optimizer.state_dict()
