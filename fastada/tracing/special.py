"""Special functions in scalar float64, from `math` alone so that a GPU can run them."""

import math

import numpy as np

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_ROOT_PI = math.sqrt(math.pi)
_NODES = 12
_SPACING = math.sqrt(math.pi / _NODES)


def polygamma(argument: float, order: float) -> float:
    """Return digamma (order 0) or its first or second derivative."""
    x, n = np.float64(argument), np.float64(order)
    if x > 0:
        return _polygamma_right(x, n)
    # Reflection: digamma(x) = digamma(1 - x) - pi cot(pi x).
    cot = math.pi / math.tan(math.pi * (x - math.floor(x + 0.5))) if x > -(2.0**52) else math.nan
    mirrored, slope = _polygamma_right(1 - x, n), math.pi**2 + cot * cot
    if n == 1:
        return slope - mirrored
    return mirrored - (cot if n == 0 else 2 * cot * slope)


def _polygamma_right(x: float, n: float) -> float:
    """Step up to x >= 15 by the recurrence, and there use Stirling's series."""
    total = 0.0
    while x < 15:
        total += _inverse_power(x, n)
        x += 1
    power = _inverse_power(x, n)
    total += 0.5 * power + (-math.log(x) if n == 0 else power * x / n)
    term = power * (n + 1) / (2 * x)
    for k in range(len(_BERNOULLI)):
        total += _BERNOULLI[k] * term
        term *= (2 * k + n + 2) * (2 * k + n + 3) / ((2 * k + 3) * (2 * k + 4) * x * x)
    return total if n == 1 else -total


def _inverse_power(x: float, n: float) -> float:
    """Return n!/x^(n + 1)."""
    result = 1 / x
    for k in range(int(n)):
        result *= (k + 1) / x
    return result


def bessel_j(argument: float, order: float) -> float:
    """Return J_n for a small whole order n of either sign."""
    x, n = abs(np.float64(argument)), abs(np.float64(order))
    result = _bessel_recurrence(x, n) if x < 25 else _bessel_asymptotic(x, n)
    return -result if n % 2 == 1 and (argument < 0) != (order < 0) else result


def _bessel_recurrence(x: float, n: float) -> float:
    """Run Miller's downward recurrence, normalised by J_0 + 2 J_2 + 2 J_4 + ... = 1."""
    if x < 1e-8:
        return math.pow(x / 2, n) / math.gamma(n + 1)
    above, current, total, wanted = 0.0, 1e-200, 0.0, 0.0
    for k in range(int(1.5 * x) + 24, 0, -1):
        total += 2 * current if k % 2 == 0 else 0.0
        above, current = current, 2 * k / x * current - above
        wanted = current if k - 1 == n else wanted
    return wanted / (total + current)


def _bessel_asymptotic(x: float, n: float) -> float:
    """Sum Hankel's expansion."""
    phase, sine, cosine = (n / 2 + 0.25) * math.pi, math.sin(x), math.cos(x)
    re = cosine * math.cos(phase) + sine * math.sin(phase)
    im = sine * math.cos(phase) - cosine * math.sin(phase)
    total = 0.0
    for k in range(1, 24):
        total += re
        ratio = (4 * n * n - (2 * k - 1) * (2 * k - 1)) / (8 * k * x)
        re, im = -im * ratio, re * ratio
    return total * math.sqrt(2 / (math.pi * x))


def faddeeva(real_part: float, imaginary_part: float, order: float) -> tuple[float, float]:
    """Return a derivative of w(z) = exp(-z^2) erfc(-iz) in the upper half plane, as a pair."""
    x, y, n = np.float64(real_part), np.float64(imaginary_part), int(order)
    # Far out the recurrence below cancels, but the series omits exp(-x^2) on the real axis.
    if math.hypot(x, y) > (7 if y > 1e-4 else 28):
        return _faddeeva_asymptotic(x, y, n)
    re, im = _faddeeva_quadrature(x, y)
    lower_re, lower_im = 0.0, -1 / _ROOT_PI
    for k in range(n):
        next_re, next_im = x * re - y * im + lower_re, x * im + y * re + lower_im
        lower_re, lower_im = (k + 1) * re, (k + 1) * im
        re, im = -2 * next_re, -2 * next_im
    return re, im


def _faddeeva_asymptotic(x: float, y: float, n: int) -> tuple[float, float]:
    """Differentiate w = i/sqrt(pi) (1/z + 1/(2 z^3) + 3/(4 z^5) + ...) term by term."""
    radius = math.hypot(x, y)
    if radius == math.inf:
        return 0.0, 0.0
    u, v = x / radius / radius, -y / radius / radius
    re, im = -v / _ROOT_PI, u / _ROOT_PI
    for k in range(n):
        re, im = -(k + 1) * (re * u - im * v), -(k + 1) * (re * v + im * u)
    u, v = u * u - v * v, 2 * u * v
    total_re, total_im = 0.0, 0.0
    for k in range(1, 25):
        total_re, total_im = total_re + re, total_im + im
        ratio = (2 * k + n - 1) * (2 * k + n) / (4 * k)
        re, im = ratio * (re * u - im * v), ratio * (re * v + im * u)
    return total_re, total_im


def _faddeeva_quadrature(x: float, y: float) -> tuple[float, float]:
    """Apply the trapezoidal rule to w = i/pi * integral of exp(-t^2)/(z - t) dt.

    The nodes lie in pairs at x - d and x + d, which keeps them away from the pole.
    """
    size, re, im = abs(x), 0.0, 0.0
    first = int(size / _SPACING) - _NODES if size > _NODES * _SPACING else 0
    for k in range(first, first + 2 * _NODES + 2):
        d = (k + 0.5) * _SPACING
        weight = _SPACING / math.pi * math.exp(-(size - d) * (size - d)) / (d * d + y * y)
        difference = -math.expm1(-4 * size * d)
        re, im = re + weight * y * (2 - difference), im + weight * d * difference
    im = math.copysign(im, x)
    if y < math.pi / _SPACING:  # The pole is near enough for its residue to count.
        residue = 2 * math.exp(y * y - x * x) / (1 + math.exp(2 * math.pi * y / _SPACING))
        re, im = re + residue * math.cos(2 * x * y), im - residue * math.sin(2 * x * y)
    return re, im
