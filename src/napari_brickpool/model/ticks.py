"""Round numbers for the ticks of a colour bar."""

import math

_LEAST = 3


def round_ticks(low: float, high: float) -> dict[float, str]:
    """Give three to seven round values from `low` to `high`, each with its label.

    >>> round_ticks(0.0031, 0.0262)
    {0.005: '0.005', 0.01: '0.01', 0.015: '0.015', 0.02: '0.02', 0.025: '0.025'}
    """
    if not 0 < high - low < math.inf:
        return {}
    top = math.floor(math.log10(high - low))
    for power, digit in ((p, d) for p in (top, top - 1) for d in (5, 2, 1)):
        step = digit * 10.0**power
        counts = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        if len(counts) >= _LEAST:
            break
    # Enough digits to tell neighbours apart, as for values near 1e6 that differ by 1.
    digits = max(math.floor(math.log10(max(-low, high))) - power + 1, 5)
    values = (float(f"{count * digit}e{power}") for count in counts)
    return {value: f"{value:.{digits}g}" for value in values}
