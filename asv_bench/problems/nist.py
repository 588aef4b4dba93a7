"""NIST's Statistical Reference Datasets for nonlinear regression, from $FASTADA_DATA/nist."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .problem import TOLERANCE, Problem, sum_of_squares

HEADER_LINES = 60


def bennett(x, b1, b2, b3):
    return b1 * (b2 + x) ** (-1 / b3)


def saturation(x, b1, b2):
    return b1 * (1 - np.exp(-b2 * x))


def chwirut(x, b1, b2, b3):
    return np.exp(-b1 * x) / (b2 + b3 * x)


def danwood(x, b1, b2):
    return b1 * x**b2


def enso(x, b1, b2, b3, b4, b5, b6, b7, b8, b9):
    angle = 2 * np.pi * x
    annual = b2 * np.cos(angle / 12) + b3 * np.sin(angle / 12)
    second = b5 * np.cos(angle / b4) + b6 * np.sin(angle / b4)
    third = b8 * np.cos(angle / b7) + b9 * np.sin(angle / b7)
    return b1 + annual + second + third


def eckerle(x, b1, b2, b3):
    return b1 / b2 * np.exp(-0.5 * ((x - b3) / b2) ** 2)


def gauss(x, b1, b2, b3, b4, b5, b6, b7, b8):
    peaks = b3 * np.exp(-(((x - b4) / b5) ** 2)) + b6 * np.exp(-(((x - b7) / b8) ** 2))
    return b1 * np.exp(-b2 * x) + peaks


def cubic_ratio(x, b1, b2, b3, b4, b5, b6, b7):
    return (b1 + b2 * x + b3 * x**2 + b4 * x**3) / (1 + b5 * x + b6 * x**2 + b7 * x**3)


def quadratic_ratio(x, b1, b2, b3, b4, b5):
    return (b1 + b2 * x + b3 * x**2) / (1 + b4 * x + b5 * x**2)


def lanczos(x, b1, b2, b3, b4, b5, b6):
    return b1 * np.exp(-b2 * x) + b3 * np.exp(-b4 * x) + b5 * np.exp(-b6 * x)


def mgh09(x, b1, b2, b3, b4):
    return b1 * (x**2 + x * b2) / (x**2 + x * b3 + b4)


def mgh10(x, b1, b2, b3):
    return b1 * np.exp(b2 / (x + b3))


def mgh17(x, b1, b2, b3, b4, b5):
    return b1 + b2 * np.exp(-x * b4) + b3 * np.exp(-x * b5)


def misra1b(x, b1, b2):
    return b1 * (1 - (1 + b2 * x / 2) ** -2)


def misra1c(x, b1, b2):
    return b1 * (1 - (1 + 2 * b2 * x) ** -0.5)


def misra1d(x, b1, b2):
    return b1 * b2 * x / (1 + b2 * x)


def nelson(x, b1, b2, b3):
    return b1 - b2 * x[0] * np.exp(-b3 * x[1])


def rat42(x, b1, b2, b3):
    return b1 / (1 + np.exp(b2 - b3 * x))


def rat43(x, b1, b2, b3, b4):
    return b1 / (1 + np.exp(b2 - b3 * x)) ** (1 / b4)


def roszman(x, b1, b2, b3, b4):
    return b1 - b2 * x - np.arctan(b3 / (x - b4)) / np.pi


MODELS = {
    "Bennett5": bennett,
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": danwood,
    "ENSO": enso,
    "Eckerle4": eckerle,
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": cubic_ratio,
    "Kirby2": quadratic_ratio,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": mgh09,
    "MGH10": mgh10,
    "MGH17": mgh17,
    "Misra1a": saturation,
    "Misra1b": misra1b,
    "Misra1c": misra1c,
    "Misra1d": misra1d,
    "Nelson": nelson,
    "Rat42": rat42,
    "Rat43": rat43,
    "Roszman1": roszman,
    "Thurber": cubic_ratio,
}
NIST_NAMES = tuple(MODELS)


@dataclass(frozen=True, eq=False)
class NistDataset:
    """One regression, y ~ model(x, b1, b2, ...), and its certified answer.

    Nelson has two predictors, so its x has two rows; its y is the log of the response.
    """

    name: str
    model: Callable[..., np.ndarray]
    x: np.ndarray
    y: np.ndarray
    starts: tuple[np.ndarray, np.ndarray]
    certified_values: np.ndarray
    certified_errors: np.ndarray
    certified_sum_of_squares: float

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        return self.model(self.x, *parameters) - self.y


def read_nist(path: str | os.PathLike[str]) -> NistDataset:
    """Read one of NIST's .dat files; its name selects the model."""
    path = Path(path)
    lines = path.read_text().splitlines()
    header = [line.split() for line in lines[:HEADER_LINES]]
    parameters = [words[2:] for words in header if words[1:2] == ["="] and words[0][0] == "b"]
    start1, start2, values, errors = np.array(parameters, dtype=float).T.copy()
    total = next(float(words[-1]) for words in header if words[:2] == ["Residual", "Sum"])
    columns = np.loadtxt(lines[HEADER_LINES:]).T.copy()
    x, y = (columns[1:], np.log(columns[0])) if path.stem == "Nelson" else columns[::-1]
    return NistDataset(path.stem, MODELS[path.stem], x, y, (start1, start2), values, errors, total)


def nist_datasets() -> list[NistDataset]:
    """All 27 datasets, or none when FASTADA_DATA is unset."""
    folder = os.environ.get("FASTADA_DATA")
    if not folder:
        return []
    return [read_nist(Path(folder, "nist", f"{name}.dat")) for name in NIST_NAMES]


def _tolerance(data):
    """1e-6 of the certified sum, or its rounding level if that is more, as it is for Lanczos1."""
    total = data.certified_sum_of_squares
    rounding = 10 * np.finfo(float).eps * np.linalg.norm(data.y)
    return float(max(TOLERANCE * total, rounding * (2 * total**0.5 + rounding)))


def nist_problems() -> list[Problem]:
    """Each dataset as a sum of squares, from the far start ("_1") and the near one ("_2")."""
    return [
        sum_of_squares(
            f"{data.name}_{number}",
            data.residuals,
            start,
            data.certified_sum_of_squares,
            tolerance=_tolerance(data),
        )
        for data in nist_datasets()
        for number, start in enumerate(data.starts, 1)
    ]
