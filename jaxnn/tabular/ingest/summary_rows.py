"""Detect rows of totals and means, which reports interleave with their data."""

from contextlib import suppress

import numpy as np
import pandas as pd

from jaxnn.tabular.ingest.cell_parsing import ParseOptions
from jaxnn.tabular.ingest.schema_inference import infer_column
from jaxnn.tabular.messages import format_line_ranges

_KEYWORDS = "total", "sum", "mean", "average"
_LABEL_PATTERN = r"(?i)((\S+ ){1,2}|sub-?)?totals?:?( \S+)?|(sum|mean|average):?"


def find_total_rows(cells: pd.DataFrame, options: ParseOptions, dropped: pd.Index) -> pd.Index:
    """The labelled totals that add up. Raises for other possible summaries, unless `dropped`."""
    labels = keys = pd.Series(None, cells.index, object)
    for name, column in cells.items():
        if any(map("".join(map(str, column.tolist())).lower().__contains__, _KEYWORDS)):
            texts = column.astype(str).str.strip()
            texts = texts[texts.str.fullmatch(_LABEL_PATTERN) & ~texts.isin(options.keep)]
            labels, keys = labels.fillna(texts), keys.fillna(f"{name}=" + texts)
    sum_votes, mean_votes, extremes = (pd.Series(0, cells.index) for _ in range(3))
    for _, column in cells.items() if labels.count() else ():
        with suppress(ValueError):  # the column is not numeric, or a later step reports its error
            numeric = column.mask(column.astype(str).str.strip() == labels, "")
            values = pd.Series(infer_column(numeric, options, "number")[1], cells.index)
            blocks = (data := values.where(labels.isna())).groupby(labels.notna()[::-1].cumsum())
            is_sum = np.isclose(values, blocks.transform("sum")) | np.isclose(values, data.sum())
            extremes += (is_extreme := (values < data.min()) | (values > data.max()))
            sum_votes += is_sum & is_extreme & (values != 0)
            is_mean = (values - blocks.transform("mean")).abs() < blocks.transform("std") / 10
            mean_votes += (2 * is_mean - 1) * values.notna()
    # A label that is a category in one row of its column is a category in all.
    is_sum, is_mean = (v.groupby(keys).transform("min") > 0 for v in (sum_votes, mean_votes))
    counts = keys.map(keys.value_counts())
    is_footer = (counts == 1) & labels.index.isin(labels.index[-3:])
    is_rare_total = labels.str.contains("(?i)total", na=False) & (counts < len(cells) / 10)
    is_free_text = labels.str.contains(" ", na=False) & (extremes == 0)  # such as "total loss"
    is_suspect = ~is_sum & ~is_free_text & (is_mean | is_footer | is_rare_total)
    if len(suspects := labels[is_suspect & ~labels.index.isin(dropped)]):
        line, label = next(suspects.items())
        raise ValueError(
            f"Line {line} says {label!r}, and may summarize other rows. Use --skip-rows "
            f"{format_line_ranges(suspects.index)}, or if it is data, --keep {label!r}."
        )
    return cells.index[is_sum]
