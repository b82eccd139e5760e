"""Loading the settings from a malformed URL fragment."""

from jaxnn.play.session.settings import Settings
from jaxnn.play.session.state import Session
from tests.play.driver import SessionDriver


def test_valid_fields_are_kept_and_invalid_fields_reported():
    fragment = "rate=7&rule=<b>&added=1,nan,1&removed=x&noise=0.2&%ff=1"
    driver = SessionDriver()
    driver.send_command(Session.load_fragment, fragment)
    assert driver.session.settings == Settings(noise=0.2)
    assert "There is no rate '7'" in driver.session.notice


def test_added_row_with_wrong_column_count_is_ignored():
    frame = SessionDriver().send_command(Session.load_fragment, "added=1,2,3,4")
    assert len(frame.points.table.train) == 100
