"""Loading an uploaded CSV file into a session."""

import re

import numpy as np
import pytest

from jaxnn.play.session.csv_upload import parse_uploaded_csv
from jaxnn.play.session.state import Session
from tests.play.driver import get_text, start_session

CSV_TEXT = "x,y,kind\n" + "".join(f"{1000 + i},{i * i % 7}.5,{'ab'[i < 12]}\n" for i in range(25))


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT.encode(),
        CSV_TEXT.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        ("Survey of 2031\n\n" + CSV_TEXT.replace(",", "\t") + "\n\n").encode(),
        (CSV_TEXT + "1030,,a\n").encode(),
    ],
    ids=["comma", "semicolon", "tab_with_title", "missing_value"],
)
def test_csv_dialects_load_in_original_units(content):
    driver = start_session()
    table = driver.send_command(Session.load_csv, "data.csv", content).points.table
    assert (table.columns, table.classes, len(table.test)) == (("x", "y", "kind"), ("b", "a"), 5)
    rows = sorted(np.vstack([table.train, table.test]).tolist())
    assert rows == [[1000 + i, i * i % 7 + 0.5, 1 if i < 12 else -1] for i in range(25)]
    assert "25 rows from data.csv" in driver.session.upload.summary


@pytest.mark.parametrize("targets", [range(5), [*range(11)] * 5])
def test_integer_targets_load_as_regression(targets):
    driver = start_session("view=All runs&rule=Adam&rate=0.1")
    content = ("x,y\n" + "".join(f"{2 * i},{y}\n" for i, y in enumerate(targets))).encode()
    assert driver.send_command(Session.load_csv, "a.csv", content).points.table.classes == ()
    driver.play_frames(3)
    frame = driver.send_command(Session.load_csv, "b.csv", content + b"1,1\n")
    assert "previous_band" not in frame.sources


def test_sign_labels_are_two_classes():
    dataset = parse_uploaded_csv("f.csv", b"x,sign\n1,+\n2,-\n3,+\n4,-\n5,-\n").dataset
    assert (dataset.classes, dataset.source.y.tolist()) == (("+", "-"), [1, -1, 1, -1, -1])


def test_clicks_are_restored_only_onto_their_own_file():
    driver = start_session()
    driver.send_command(Session.load_csv, "data.csv", CSV_TEXT.encode())
    fragment = driver.click_plane(1010.5, 3.5).state["fragment"]
    driver = start_session(fragment)
    frame = driver.send_command(Session.step_training)
    assert (frame.state["fragment"], "Load a CSV" in get_text(frame)) == (fragment, True)
    driver.send_command(Session.load_csv, "other.csv", (CSV_TEXT + "1030,1,a\n").encode())
    assert driver.session.settings.added == ()
    frame = driver.send_command(Session.load_csv, "copy.csv", CSV_TEXT.replace(",", ";").encode())
    assert (frame.state["fragment"], len(frame.points.table.train)) == (fragment, 21)


def test_clicks_in_address_without_digest_apply_to_next_file():
    driver = start_session("dataset=Your file&removed=1,2")
    frame = driver.send_command(Session.load_csv, "data.csv", CSV_TEXT.encode())
    assert len(frame.points.table.train) == 18


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(None, "over 1 MB", id="oversized"),
        pytest.param(b"", "has no rows", id="empty"),
        pytest.param(b"\x89PNG\r\n\x1a\n\xff\xfe", "Save it as CSV in UTF-8", id="binary"),
        pytest.param(b"a,b,c,d\n1,2,3,4\n5,6,7,8\n", "but has 4", id="too_many_columns"),
        pytest.param(
            b"kind,x\na,1\nb,2\na,3\nb,4\n",
            "'kind' holds words. Only the last",
            id="categorical_input",
        ),
        pytest.param(b"x,kind\n1,a\n2,a\n3,a\n", "but holds 1", id="single_class"),
        pytest.param(b"x,y\n" + b"1,2\n3,4\n" * 1001, "2,002 rows", id="too_many_rows"),
        pytest.param(b"x,y\n1,2\n2,3\nmany,5\n4,9\n", "many.*Correct that", id="non_numeric_cell"),
        pytest.param(b"x,y\n1,Cat\n2,cat\n3,dog\n4,dog\n", "Spell each", id="similar_labels"),
        pytest.param(b"x\ty\n1,234\ta\n2,345\tb\n", "like 1234.5", id="ambiguous_decimal"),
    ],
)
def test_invalid_csv_is_reported_and_leaves_session_unchanged(content, message):
    driver = start_session()
    before = driver.send_command(Session.step_training)
    after = driver.send_command(Session.load_csv, "bad.csv", content)
    notice = get_text(after, "notice")
    assert re.match(f"bad.csv was not loaded.*{message}", notice)
    assert not re.search("table.csv|--", notice)
    assert (after.state, get_text(after)) == (before.state, get_text(before))
