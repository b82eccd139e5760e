"""Adding and removing points by clicks."""

from jaxnn.play.session.settings import Settings
from jaxnn.play.session.url_fragment import format_fragment, parse_fragment
from tests.play.driver import MENUS, start_session


def test_click_preserves_axis_limits_and_is_ignored_outside_them():
    driver = start_session()
    lower, upper = limits = driver.session.points.limits
    driver.click_plane(lower[0] - 1, upper[1] - 1, 0)
    assert driver.session.settings == Settings()
    frame = driver.click_plane(*(upper - 0.5), 0)
    assert (len(driver.session.settings.added), frame.points.limits.tolist()) == (
        1,
        limits.tolist(),
    )


def test_clicks_toggle_points_and_round_trip_through_url_fragment():
    driver = start_session("dataset=XOR gate&rows=8&noise=0")
    for x, y, class_index in (1.0, 1.0, 0), (0.25, -0.5, 1), (0.5, 0.0, 0), (0.5, 0.001, 0):
        frame = driver.click_plane(x, y, class_index)
    settings = driver.session.settings
    assert (settings.removed, settings.added) == ((3, 7), ((0.25, -0.5, -1),))
    assert len(frame.points.table.train) == 7
    assert parse_fragment(MENUS, format_fragment(settings)) == (settings, [])
