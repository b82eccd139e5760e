"""The playground in a real browser: frame rate, latency after a change, and memory."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
import tyro

from experiments.benchmarks.browser import Tab, launch_chromium, start_playground
from experiments.benchmarks.markdown_tables import print_header, print_row

PAINT_COUNTER_SCRIPT = """
window.paintCount = 0
Bokeh.index.get_one(model).repainted.connect(() => paintCount++)"""
# Records the seconds from a click, an upload or a widget change until each of the next two frames
# is painted.
LATENCY_TIMER_SCRIPT = """() => {
  const state = document.body.dataset, {commands} = state, frames = []
  const latencies = window.latencies = []
  let start
  for (const type of ["pointerdown", "input", "change"])
    addEventListener(type, event => { start ??= event.timeStamp }, {capture: true, once: true})
  const recordLatency = () => latencies.push((performance.now() - start) / 1000)
  const observer = new MutationObserver(() => {
    if (state.commands == commands || state.working == "true") return
    if (frames.includes(state.frame)) return
    if (frames.push(state.frame) == 2) observer.disconnect()
    requestAnimationFrame(() => setTimeout(recordLatency))
  })
  observer.observe(document.body, {attributes: true})
}"""
VIEWS = "One run", "All runs"
TRACED_CHANGES = {"rate": 0.01, "noise": 0.2, "width1": 7, "rows": 50, "bias": 3}
RECOMPILING_CHANGES: dict[str, str | int] = {
    "activation": "relu",
    "layers": 3,
    "dataset": "Three classes",
    "rule": "L-BFGS",
}
PERCEPTRON_RULES = "Perceptron", "Pocket", "Averaged"
GRADIENT_RULES = "SGD", "Adam", "L-BFGS", "Levenberg–Marquardt"


def main(minutes: int = 10) -> None:
    """Print Markdown tables, starting from an empty compilation cache.

    Args:
        minutes: the duration of continuous training over which memory is sampled.
    """
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        open(log_path := Path(cache_directory, "log"), "w") as log_file,
    ):
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache_directory, "JAX_LOG_COMPILES": "1"}
        with (
            start_playground(env=env, stderr=log_file) as (url, server),
            launch_chromium() as browser,
        ):
            tab = Tab(browser, url)
            tab.evaluate_on_model("plane", PAINT_COUNTER_SCRIPT)
            _benchmark_rules(tab)
            _benchmark_changes(tab, lambda: log_path.read_text().count("Finished XLA compilation"))
            _benchmark_memory(tab, psutil.Process(server.pid), minutes)


def _benchmark_rules(tab: Tab) -> None:
    print_header(
        "Rule",
        "Hidden layers",
        "Shown, s",
        "First epoch, s",
        "Frames a second: one run",
        "All runs",
    )
    tab.change_setting("dataset", "Spirals")
    cases = [(rule, 0) for rule in PERCEPTRON_RULES]
    cases += [(rule, layer_count) for layer_count in (1, 3) for rule in GRADIENT_RULES]
    for rule, layer_count in cases:
        fragment = f"dataset=Spirals&rows=200&rule={rule}&rate=0.03&layers={layer_count}"
        start_time = time.perf_counter()
        tab.load_fragment(fragment)
        first_frame_seconds = time.perf_counter() - start_time
        tab.click_button("Step")
        latencies = f"{first_frame_seconds:.1f}", f"{time.perf_counter() - start_time:.1f}"
        frame_rates = [f"{_measure_frame_rate(tab, view):.0f}" for view in VIEWS]
        print_row(rule, layer_count, *latencies, *frame_rates)


def _measure_frame_rate(tab: Tab, view: str) -> float:
    """Return the frames per second that the server rendered and the browser also painted."""

    def read_counters() -> tuple[float, int, int]:
        return time.perf_counter(), tab.frame_count, tab.page.evaluate("paintCount")

    tab.select_view(view)
    for label in "Reset", "Play":
        tab.click_button(label)
    start_counters = read_counters()
    time.sleep(3)
    seconds, *frame_counts = (
        end - start for start, end in zip(start_counters, read_counters(), strict=True)
    )
    tab.click_button("Reset")
    return min(frame_counts) / seconds


def _benchmark_changes(tab: Tab, count_compilations: Callable[[], int]) -> None:
    print_header("Change, while playing", "Shown, s", "Training again, s", "Compilations")
    tab.change_setting("rule", "Adam")
    tab.change_setting("layers", 1)
    tab.click_button("Play")
    csv_content = "".join(f"{i},{i * i % 97}\n" for i in range(900)).encode()
    changes = {
        name: partial(tab.change_setting, name, value) for name, value in TRACED_CHANGES.items()
    }
    changes["a click"] = partial(tab.click_plane, 1.1, 1.1)
    for name, value in RECOMPILING_CHANGES.items():
        changes[f"{name}: {value}"] = partial(tab.change_setting, name, value)
    changes["a file"] = partial(tab.upload_file, "f.csv", csv_content)
    for name, apply_change in changes.items():
        time.sleep(1)
        initial_count = count_compilations()
        latencies = [f"{seconds:.2f}" for seconds in _measure_latencies(tab, apply_change)]
        print_row(name, *latencies, count_compilations() - initial_count)


def _measure_latencies(tab: Tab, apply_change: Callable[[], None]) -> tuple[float, float]:
    """Return the seconds until the change, and the next training frame, are painted.

    Both are measured by the browser's clock.
    """
    tab.page.evaluate(LATENCY_TIMER_SCRIPT)
    apply_change()
    tab.page.wait_for_function("latencies.length == 2")
    return tab.page.evaluate("latencies")


def _benchmark_memory(tab: Tab, server: psutil.Process, minutes: int) -> None:
    print_header("Minutes of play", "Frames", "Server, MB", "Browser, MB")
    tab.load_fragment("dataset=Spirals&rule=SGD&rate=0.1&layers=2")
    for minute in range(1, minutes + 1):
        for view in VIEWS:
            tab.select_view(view)
            time.sleep(30)
        children = psutil.Process().children(recursive=True)
        browser_processes = [process for process in children if "chrom" in process.name()]
        print_row(minute, tab.frame_count, *map(_measure_megabytes, ([server], browser_processes)))
        if not tab.page.get_by_role("button", name="Pause").count():
            raise SystemExit(
                f"Training stopped in minute {minute}; the memory figures are invalid."
            )


def _measure_megabytes(processes: list[psutil.Process]) -> int:
    """Return the total unique set size of `processes`."""
    return sum(process.memory_full_info().uss for process in processes) // 10**6


if __name__ == "__main__":
    tyro.cli(main)
