"""Imports point only downward, lazy ones too, and nothing optional loads at import."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import fastada

ROOT = Path(fastada.__path__[0])
LAYERS = [
    *("rules", "backends", "inputs", "numerics", "tracing", "solvers"),
    *("optimizers", "optimize", "fitting", "interop"),
]


@cache
def imports():
    """Map each module to those of the package that it imports, wherever in the file."""
    paths = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in ROOT.rglob("*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & paths.keys()
            elif isinstance(node, ast.ImportFrom) and node.module in paths:
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {member if member in paths else node.module for member in members}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
    return graph


def layer(module):
    """The public modules at the top of the package are above all the layers."""
    package = module.split(".")[1:2]
    return LAYERS.index(package[0]) if package and package[0] in LAYERS else len(LAYERS)


def test_every_package_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)


def test_no_import_points_upward():
    pairs = [(module, used) for module, uses in imports().items() for used in uses]
    assert [(module, used) for module, used in pairs if layer(used) > layer(module)] == []


def test_no_imports_form_a_cycle():
    assert len(list(TopologicalSorter(imports()).static_order())) == len(imports())


def test_no_entry_point_loads_an_optional_package():
    script = "from fastada import *; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT.parent)
    optional = {"torch", "dask", "xarray", "pandas", "matplotlib", "cuda", "numba_cuda_mlir"}
    assert optional.isdisjoint(loaded.split())
