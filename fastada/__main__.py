"""``python -m fastada compile`` fills the cache, by solving a small problem of each kind."""

import argparse
import math
from collections.abc import Callable
from contextlib import redirect_stderr
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryFile
from time import perf_counter

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.special import ellipk, erfcx

import fastada
from fastada.backends import disk, tiers

Floats = NDArray[np.float64]

# Large problems are shared among threads, by kernels of their own.
_SMALL, _LARGE = 4, 2**19
_X = np.linspace(0.0, 4.0, 40)
_Y = 3 * np.exp(-0.7 * _X) + 0.01 * np.cos(40 * _X)


def _optimizers() -> None:
    for dtype in np.float32, np.float64:
        for optimizer in fastada.AdaDelta, fastada.AdaGrad, fastada.Adam, fastada.RMSProp:
            for size in _SMALL, _LARGE:
                optimizer(np.zeros(size, dtype)).step(np.ones(size, dtype))


def _jit_rule() -> None:
    for x in np.zeros(_SMALL, np.float32), np.zeros(_SMALL):
        for method in "adadelta", "adagrad", "adam", "rmsprop":
            rule = fastada.JitRule(method)
            rule.step(x, x + 1, rule.initial_state(x), rule.coefficients(x, 1))


def _torch() -> None:
    torch, ours = import_module("torch"), import_module("fastada.torch")
    for optimizer in ours.Adadelta, ours.Adagrad, ours.Adam, ours.RMSprop:
        for size in _SMALL, _LARGE:
            parameter = torch.zeros(size)
            parameter.grad = parameter + 1
            optimizer([parameter]).step()


def _bowl(x: Floats) -> tuple[float, Floats]:
    return np.cosh(x).sum(), np.sinh(x)


def _bowl_alone(x: Floats) -> float:
    return np.cosh(x).sum()


def _minimize() -> None:
    for size in _SMALL, _LARGE:
        fastada.minimize(_bowl, np.linspace(0, 1, size), jac=True)
    fastada.minimize(_bowl_alone, np.ones(_SMALL))
    fastada.minimize(_bowl_alone, np.ones(_SMALL), constraints={"type": "eq", "fun": np.sum})
    # A noisy objective is handed to this control.
    fastada.minimize(_bowl, np.ones(_SMALL), jac=True, options={"control": "anneal", "maxiter": 9})


def _minimize_many() -> None:
    fastada.minimize_many(numba.njit(lambda x: (x[0] - 1) ** 2), np.zeros((_SMALL, 1)))
    fastada.minimize_many(_bowl_alone, np.ones((_SMALL, 1)))


def _minimize_sum() -> None:
    fastada.minimize_sum(lambda x, y: np.mean((x - y) ** 2), [1.0], _Y, rng=0)


def _decay(x: Floats, height: float, rate: float) -> Floats:
    return height * np.exp(-rate * x)


def _curve_fit() -> None:
    fastada.curve_fit(_decay, _X, _Y)
    fastada.curve_fit(lambda x, a, k: a * erfcx(k * x), _X, _Y)  # The rarer special functions.
    fastada.curve_fit(lambda x, a, k: _decay(x - x[0], a, k), _X, _Y)  # Not elementwise.
    # Compiled code cannot be traced, so this model is differenced.
    fastada.curve_fit(lambda x, a, k: a * ellipk(-k * x), _X, _Y)


def _curve_fit_many() -> None:
    # The second start is on a plateau, which calls for further attempts.
    fastada.curve_fit_many(_decay, _X, [_Y, _Y], [[1.0, 1.0], [1.0, 1e4]])


def _least_squares() -> None:
    fastada.least_squares(lambda p: _decay(_X, *p) - _Y, [1.0, 1.0])
    fastada.least_squares(lambda p: np.exp(p) - _Y, _X)  # Sparse.


def _fit_likelihood() -> None:
    fastada.fit_likelihood(lambda x, k: np.log(k) - k * x, _X, [1.0]).interval(0)
    fastada.fit_likelihood(lambda x, m: np.array([-math.cosh(t - m) for t in x]), _X, [1.0])


_PARTS: dict[str, Callable[[], None]] = {
    "optimizers": _optimizers,
    "JitRule": _jit_rule,
    "minimize": _minimize,
    "minimize_many": _minimize_many,
    "minimize_sum": _minimize_sum,
    "curve_fit": _curve_fit,
    "curve_fit_many": _curve_fit_many,
    "fit_likelihood": _fit_likelihood,
    "least_squares": _least_squares,
} | ({"torch": _torch} if find_spec("torch") else {})


def main(arguments: list[str] | None = None) -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="python -m fastada")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("compile", help="fill the cache, so that no first call waits")
    command.add_argument("parts", nargs="*", help=f"any of {', '.join(_PARTS)} (default: all)")
    names = parser.parse_args(arguments).parts or list(_PARTS)
    if unknown := [name for name in names if name not in _PARTS]:
        command.error(f"cannot compile {', '.join(unknown)}: choose from {', '.join(_PARTS)}")
    if numba.config.DISABLE_JIT:
        command.error("NUMBA_DISABLE_JIT is set, so nothing would be compiled")
    try:
        disk.root().mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=disk.root()).close()
    except OSError as error:
        command.error(f"the cache cannot be written; FASTADA_CACHE_DIR moves it ({error})")
    with redirect_stderr(None):  # Here that goes without saying.
        tiers.announce_wait()
    print(f"Compiling into {disk.root()}", flush=True)
    tiers.FORCED = "compiled"
    for name in names:
        start = perf_counter()
        _PARTS[name]()
        print(f"{name:16}{perf_counter() - start:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
