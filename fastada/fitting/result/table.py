"""A result as a table, in text or in HTML."""

import math
from collections.abc import Iterator, Mapping
from html import escape
from itertools import combinations
from textwrap import fill
from typing import Any, NamedTuple

from fastada.fitting.data.points import Floats

_STRONG = 0.5  # A correlation that is worth showing.
_MAX_PAIRS = 8


class Table(NamedTuple):
    heading: list[str]  # Lines.
    rows: list[tuple[str, ...]]  # The first names the columns.
    footing: list[str]

    def text(self) -> str:
        widths = [max(len(row[k]) for row in self.rows) for k in range(3)]
        lines = [
            f"{name:<{widths[0]}}  {value:>{widths[1]}}  {error:>{widths[2]}}  {note}".rstrip()
            for name, value, error, note in self.rows
        ]
        parts = [fill(line, 88) for line in self.heading], lines
        footing = [fill(line, 88, subsequent_indent="  ") for line in self.footing]
        return "\n\n".join("\n".join(part) for part in (*parts, footing) if part)

    def html(self) -> str:
        def cells(tag: str, row: tuple[str, ...]) -> str:
            sides = zip(row, ("left", "right", "right", "left"), strict=True)
            return "".join(f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for c, s in sides)

        body = "".join(f"<tr>{cells('td', row)}</tr>" for row in self.rows[1:])
        above, below = ("<br>".join(map(escape, lines)) for lines in (self.heading, self.footing))
        head = f"<thead><tr>{cells('th', self.rows[0])}</tr></thead>"
        return f"<div><p>{above}</p><table>{head}<tbody>{body}</tbody></table><p>{below}</p></div>"


def table_of(result: Mapping[str, Any], correlation: Floats, cautions: dict[str, str]) -> Table:
    rows: list[tuple[str, ...]] = [("", "value", "error", "")]
    columns = (result[key] for key in ("names", "x", "stderr", "fixed"))
    for name, value, error, is_fixed in zip(*columns, strict=True):
        value, error = rounded(float(value), float(error))
        rows.append((name, value, "fixed" if is_fixed else error, cautions.get(name, "")))
    verdict = result["message"] if result["success"] else f"FAILED. {result['message']}"
    heading = [verdict, ", ".join(_statistics(result))]
    return Table(heading, rows, [*_correlations(result["names"], correlation), *result["notes"]])


def rounded(value: float, error: float) -> tuple[str, str]:
    """Round the error to two digits, and the value to the same place.

    Examples
    --------
    >>> rounded(91.1876, 0.0996), rounded(6.6743e-11, 1.5e-13)
    (('91.19', '0.10'), ('6.674e-11', '0.015e-11'))
    """
    if not (0 < error < math.inf and math.isfinite(value)):
        return f"{value:.10g}" if error == 0 else f"{value:.6g}", f"{error:g}"
    place, size = _exponent(error, 2) - 1, _exponent(max(abs(value), error), 15)
    if size - place > 15:  # The error is beyond the value's digits.
        return f"{value:.15g}", f"{error:.1e}"
    power = 0 if (-3 <= size < 6 and place <= 3) or -6 <= place <= 1 else size
    digits, suffix = power - place, f"e{power:+03d}" if power else ""
    first, second = (round(float(number) / 10.0**power, digits) for number in (value, error))
    return f"{first:z.{max(digits, 0)}f}{suffix}", f"{second:.{max(digits, 0)}f}{suffix}"


def _exponent(number: float, digits: int) -> int:
    return int(f"{number:.{digits - 1}e}".partition("e")[2])


def _statistics(result: Mapping[str, Any]) -> Iterator[str]:
    chi2, dof, r_squared = result["chi2"], result["dof"], result["r_squared"]
    if chi2 is None:
        yield f"{result['points']} events, -ln L = {result['fun']:.2f}"
    else:
        reduced = f" = {result['reduced_chi2']:.3g}" if dof > 0 else ""
        yield f"{result['points']} points, chi2 / dof = {chi2:.5g} / {dof}{reduced}"
        nines = -_exponent(1 - r_squared, 1) if 0 < r_squared < 1 else 0
        yield f"R2 = {r_squared:.{min(max(nines + 1, 4), 10)}f}"
    if result["aic"] is not None:
        yield f"AIC = {result['aic']:.1f}, BIC = {result['bic']:.1f}"


def _correlations(names: tuple[str, ...], correlation: Floats) -> Iterator[str]:
    pairs = [
        (i, j) for i, j in combinations(range(len(names)), 2) if abs(correlation[i, j]) >= _STRONG
    ]
    pairs.sort(key=lambda pair: -abs(correlation[pair]))
    shown = [f"({names[i]}, {names[j]}) {correlation[i, j]:+.3f}" for i, j in pairs[:_MAX_PAIRS]]
    if more := len(pairs) - len(shown):
        shown.append(f"and {more} more")
    if shown:
        yield f"Correlations beyond {_STRONG}: {', '.join(shown)}"
