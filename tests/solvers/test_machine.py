"""The whole solver runs as plain Python, without a compiler."""

import ast
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import fastada
from fastada.optimize.kernels import hosted_solver
from fastada.optimize.session import Session
from tests.solvers.bench import plain


def noisy():
    rng = np.random.default_rng(0)
    return lambda x: np.sum((x - 1) ** 2) + 0.1 * rng.normal()


@pytest.mark.parametrize(
    ("make", "keywords"),
    [
        (lambda: rosen, {"jac": rosen_der, "bounds": [(-2, 0.5)]}),
        (lambda: rosen, {}),
        (lambda: lambda x: np.abs(x - [1, 2]).sum() + abs(x[0] + x[1]) / 2, {}),
        (lambda: lambda x: x @ x + 1, {"method": "adagrad", "options": {"lr": 1.0}}),
        (noisy, {"options": {"maxfun": 600}}),
    ],
)
def test_plain_python_agrees_with_compiled_code(make, keywords, monkeypatch):
    compiled = fastada.minimize(make(), [-1.2, 1.0], **keywords)

    def solver(session):
        return hosted_solver(session.settings.rule(session.control), session.control, plain)

    monkeypatch.setattr(Session, "solver", property(solver))
    interpreted = fastada.minimize(make(), [-1.2, 1.0], **keywords)
    assert (interpreted.status, interpreted.control) == (compiled.status, compiled.control)
    assert compiled.status == (1 if make is noisy else 0)
    np.testing.assert_allclose(interpreted.x, compiled.x, atol=1e-6)


def test_the_solver_imports_no_compiler():
    root, modules = Path(fastada.__file__).parent, set()
    for path in [*root.glob("solvers/**/*.py"), *root.glob("numerics/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules |= {getattr(node, "module", None) or name.name for name in node.names}
    assert "fastada.backends.linking" in modules
    assert not [name for name in modules if "numba" in name or ".cpu" in name or ".cuda" in name]
