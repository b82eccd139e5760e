"""The HTML that describes the runs, beside the charts. It derives from their record alone."""

from html import escape

import numpy as np

from jaxnn import Status
from jaxnn.play.session.outcomes import OUTCOMES
from jaxnn.play.session.settings import SEED_COUNT
from jaxnn.play.session.training_record import MAX_EPOCHS, Setup, TrainingRecord
from jaxnn.play.ui.formatting import compute_percentages, format_number

OUTCOME_COLOURS = dict(
    zip(OUTCOMES, ("#009E73", "#8a939b", "#CC79A7", "#E69F00", "#000000"), strict=True)
)


def format_error_status(message: str) -> str:
    return f'<b class="error">{escape(message)}</b>'


def format_run_status(record: TrainingRecord, seed: int) -> str:
    """Describe run `seed`."""
    sentences = [f"<b>Run {seed} {_describe_outcome(record, seed)}.</b>"]
    if record.outcomes[seed] != "diverged":
        sentences.append(_describe_metrics(record, seed))
    return " ".join(sentences + _explain_outcome(record, seed))


def format_batch_status(record: TrainingRecord) -> str:
    """Describe all runs by the number and the percentage with each outcome."""
    counts = [int(np.sum(record.outcomes == outcome)) for outcome in OUTCOMES]
    bar = cells = ""
    percentages = compute_percentages(counts)
    for outcome, count, percentage in zip(OUTCOMES, counts, percentages, strict=True):
        colour = OUTCOME_COLOURS[outcome]
        bar += f'<i style="flex:{count};background:{colour}"></i>'
        cells += (
            f'<span style="border-color:{colour}"><b>{percentage}%</b> {count} {outcome}</span>'
        )
    points = record.setup.points
    criterion = (
        "no mistake on the points"
        if points.table.classes
        else f"a loss of at most {format_number(points.loss_threshold)}"
    )
    solved_epochs = np.sort(record.solved_epochs[record.solved_epochs >= 0])
    median_note = ""
    if len(solved_epochs) >= SEED_COUNT // 2:
        median_note = f" Half had solved it by epoch {solved_epochs[SEED_COUNT // 2 - 1]:,}."
    return (
        f"<b>{SEED_COUNT} runs from different starts</b>, at epoch {record.epoch:,}.{median_note}"
        f'<div class="bar">{bar}</div><div class="percentages">{cells}</div>'
        f"<small>Solved: {criterion}. Stuck: gaining little or nothing. "
        "Failing: a higher loss than at its start.</small>"
    )


def format_conclusion(record: TrainingRecord, outcomes: np.ndarray) -> str:
    """Say why training has ended, if it has, and what to try against these `outcomes`."""
    remedy = _suggest_remedy(record.setup, set(outcomes.tolist()))
    return " ".join(filter(None, [_explain_end(record), remedy and format_error_status(remedy)]))


def _describe_outcome(record: TrainingRecord, seed: int) -> str:
    outcome, epoch = record.outcomes[seed], record.epochs[seed]
    if outcome == "diverged":
        return f"diverged at epoch {epoch:,}"
    if not epoch:
        return "is at its random start" + (", which solves it" if outcome == "solved" else "")
    if outcome == "solved":
        return f"solved it at epoch {record.solved_epochs[seed]:,}"
    return f"is {outcome}"


def _describe_metrics(record: TrainingRecord, seed: int) -> str:
    table, latest = record.setup.points.table, record.history[-1]
    text = f"At epoch {record.epochs[seed]:,} "
    if table.classes:
        text += (
            f"it gets {record.mistake_counts[seed]:,} of {len(table.train):,} points wrong, and "
        )
    text += f"its {escape(record.setup.loss_label)} is {format_number(latest.train_loss[seed])}"
    if len(table.test):
        text += f" ({format_number(latest.test_loss[seed])} on the test points)"
    return f"{text}."


def _explain_outcome(record: TrainingRecord, seed: int) -> list[str]:
    outcome, status = record.outcomes[seed], record.status[seed]
    initial_loss, loss = (record.history[index].train_loss[seed] for index in (0, -1))
    if outcome == "diverged":
        if np.isfinite(loss) and loss > initial_loss:
            change = f"from {format_number(initial_loss)} to {format_number(loss)}"
            return [f"Its loss had risen {change}, so it was stopped."]
        return ["Its loss or its weights had blown up, so it was stopped."]
    sentences = []
    if outcome != "solved" and record.solved_epochs[seed] >= 0:
        sentences.append(f"It had solved it at epoch {record.solved_epochs[seed]:,}.")
    if outcome == "failing":
        sentences.append(f"Its loss has risen from {format_number(initial_loss)} at its start.")
    if status == Status.CONVERGED:
        sentences.append("Its last epoch needed no update, so it has stopped.")
    elif status == Status.STALLED:
        sentences.append("Its rule finds no better weights, so it has stopped.")
    elif outcome == "stuck":
        sentences.append("The later half of its epochs gained little.")
    return sentences


def _explain_end(record: TrainingRecord) -> str:
    if not record.is_finished:
        return ""
    if record.epoch >= MAX_EPOCHS:
        return f"Training has ended, at the limit of {MAX_EPOCHS:,} epochs."
    verb = "diverged" if (record.outcomes == "diverged").all() else "stopped"
    return f"Training has ended, as all {SEED_COUNT} runs have {verb}."


def _suggest_remedy(setup: Setup, outcomes: set[str]) -> str:
    settings, entry = setup.settings, setup.rule_entry
    if outcomes & {"failing", "diverged"}:
        if entry.has_step_size and settings["rate"] > entry.default_rate:
            return f"Try a lower learning rate, such as {entry.default_rate:g}."
        if settings["inputs"] == "as given":
            return "Try standardized inputs."
        return "Try a lower learning rate." if entry.has_step_size else "Try another rule."
    if "stuck" in outcomes and entry.has_step_size and settings["rate"] < entry.default_rate:
        return f"Try a higher learning rate, such as {entry.default_rate:g}."
    return ""
