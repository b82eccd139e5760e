"""Numbers and names, as the page writes them."""

import numpy as np

MAX_LABEL_LENGTH = 14
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_number(value: float) -> str:
    """Round to three significant digits, as in 0.00123, 12,300 and 1.23×10⁹."""
    if not np.isfinite(value):
        return "not finite"
    value = float(f"{value:.3g}")
    if value == 0 or 1e-4 <= abs(value) < 1e7:
        return f"{value:,.7g}".replace("-", "−")
    mantissa, exponent = f"{value:.2e}".split("e")
    factor = "" if float(mantissa) == 1 else f"{format_number(float(mantissa))}×"
    return f"{factor}10{str(int(exponent)).translate(SUPERSCRIPTS)}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def compute_percentages(counts: list[int]) -> list[int]:
    """Round by the largest remainder, so that the sum is 100. Only a count of 0 gets 0%."""
    exact = 100 * np.array(counts) / sum(counts)
    percentages = np.maximum(np.floor(exact), exact > 0).astype(int)
    while excess := percentages.sum() - 100:
        if excess > 0:
            percentages[np.where(percentages > 1, percentages - exact, -np.inf).argmax()] -= 1
        else:
            percentages[(exact - percentages).argmax()] += 1
    return percentages.tolist()


def shorten_label(name: str) -> str:
    """Elide the middle of a long name, since similar names tend to differ at one end."""
    half = MAX_LABEL_LENGTH // 2
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[:half]}…{name[1 - half :]}"
