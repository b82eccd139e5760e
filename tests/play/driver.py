"""Test helpers that drive a playground session without a browser."""

import re
from html import unescape

import numpy as np

from jaxnn.play.session.menus import build_menus
from jaxnn.play.session.points import Click
from jaxnn.play.session.state import Session
from jaxnn.play.ui.formatting import format_number
from jaxnn.play.ui.frames import FrameRenderer

MENUS = build_menus({}, {})


class SessionDriver:
    """Applies commands to a session as the page does, and returns the rendered frames."""

    def __init__(self, menus=MENUS):
        self.session = Session(menus)
        self.renderer = FrameRenderer(self.session)

    @property
    def runs(self):
        return self.session.runs

    @property
    def record(self):
        return self.session.runs.record

    def send_command(self, method, *args):
        return self.renderer.render_frame([lambda session: method(session, *args)])

    def change_setting(self, name, text):
        return self.send_command(Session.change_setting, name, text)

    def click_plane(self, x, y, class_index=0):
        """Click as in a plane that is 40 em wide and high."""
        em_lengths = np.ptp(self.session.points.limits, axis=0) / 40
        return self.send_command(Session.toggle_point, Click((x, y), em_lengths, class_index))

    def train_epochs(self, *epoch_counts):
        """Train once for each count, and return the frame after that."""
        for epoch_count in epoch_counts:
            self.runs.train_epochs(epoch_count)
        return self.send_command(lambda session: None)

    def play_frames(self, frame_count):
        """Train for `frame_count` frames, and return the last one."""
        if not self.session.is_playing:
            self.send_command(Session.toggle_playing)
        return [self.renderer.render_frame([]) for _ in range(frame_count)][-1]


def start_session(fragment="", menus=MENUS):
    driver = SessionDriver(menus)
    driver.send_command(Session.load_fragment, fragment)
    assert not driver.session.notice, driver.session.notice
    return driver


def get_text(frame, element_id="status"):
    """Return the text of an element, with a space between its blocks and cells."""
    html = re.sub("</?b( [^>]*)?>", "", frame.html[element_id])
    return unescape(" ".join(re.sub("<[^>]*>", " ", html).split()))


def assert_script_matches_page(driver, capsys):
    """Execute the exported script, compare it with the page, and return its source and globals."""
    frame, script_globals = driver.change_setting("view", "Take it away"), {}
    script = unescape(frame.html["script"])
    exec(script, script_globals)
    output, status = capsys.readouterr().out, get_text(frame)
    np.testing.assert_array_equal(script_globals["runs"].loss, driver.record.history[-1].train_loss)
    outcome_counts = output.splitlines()[0].split(", ")
    assert all(f" {count} " in status for count in outcome_counts), (output, status)
    expected = [format_number(float(loss)) for loss in re.findall(r"loss (\S+)", output)]
    assert expected, output
    expected += re.findall(r"solved (at epoch \S+)", output)
    assert driver.runs.update or all(text in status for text in expected), (output, status)
    return script, script_globals
