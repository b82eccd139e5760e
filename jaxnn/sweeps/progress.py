"""The progress bar of a sweep."""

import sys

from tqdm import tqdm

DELAY_SECONDS = 0.5  # before a bar that was not requested appears


def create_progress_bar(run_count: int, progress: bool | None) -> tqdm:
    """With `progress=None`, a bar is shown in a terminal or a Jupyter kernel."""
    is_shown = progress if progress is not None else _is_interactive()
    delay = 0 if progress else DELAY_SECONDS
    return tqdm(
        total=run_count, unit="run", disable=not is_shown, leave=bool(progress), delay=delay
    )


def _is_interactive() -> bool:
    ipython = sys.modules.get("IPython")
    is_kernel = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return is_kernel or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
