"""Sort code by where it comes from."""

import sys
from functools import cache

#: NumPy and the like have rules. Pure modules only arrange the user's own calls. Others act on the
#: world, and are not run. Anything else is the user's code, or a package that it builds on.
LIBRARY, PURE, ACTING, USERS = range(4)

_LIBRARIES = {"numpy", "scipy", "pandas", "math", "cmath"}
_PURE = {
    *("abc", "bisect", "builtins", "collections", "contextlib", "copy", "dataclasses", "datetime"),
    *("decimal", "enum", "fractions", "functools", "heapq", "itertools", "numbers", "operator"),
    *("re", "string", "types", "typing"),
}
_ACTING = {
    *("fastada", "numba", "torch", "jax", "jaxlib", "tensorflow", "cupy", "dask", "joblib"),
    *("matplotlib", "tqdm", "rich", "loguru", "IPython", "ipykernel", "wandb", "mlflow"),
}


@cache
def origin(module: str | None) -> int:
    package = (module or "").partition(".")[0]
    if package in _LIBRARIES:
        return LIBRARY
    if package.lstrip("_") in _PURE:
        return PURE
    return ACTING if package in _ACTING or package in sys.stdlib_module_names else USERS
