"""Size limits of a table."""

SAMPLE_SIZE = 300  # lines; the table must start within them
LIMITS = {
    "rows": 2_000_000,
    "inputs": 2000,
    "rows × inputs": 10**8,
    "classes": 200,
    "rows × classes": 2 * 10**7,
}


def check_limits(
    row_count: int, input_count: int, class_count: int = 0, is_lower_bound: bool = False
) -> None:
    """Raise if a size exceeds its limit. While a file is being read, the sizes are lower bounds."""
    cell_count = max(0, row_count) * input_count
    sizes = row_count, input_count, cell_count, class_count, row_count * class_count
    for (name, limit), size in zip(LIMITS.items(), sizes, strict=True):
        if size > limit:
            amount = f"at least {size:,}" if is_lower_bound else f"{size:,}"
            hint = "predict a number instead of classes" if "classes" in name else "split the table"
            raise ValueError(
                f"The table is too large: it has {amount} {name}, and the limit is {limit:,}. "
                f"Use fewer rows or columns, or {hint}."
            )
