"""The commands that page.js sends, as JSON arrays."""

from base64 import b64decode
from typing import Any

from jaxnn.play.session.points import Click
from jaxnn.play.session.state import Session


def apply_command(command: list[Any], session: Session) -> None:
    """A button sends its `data-command` and its `value`."""
    match command:
        case ["play", _]:
            session.toggle_playing()
        case ["step", _]:
            session.step_training()
        case ["reset", _]:
            session.reset_runs()
        case ["lesson", title]:
            session.load_lesson(title)
        case ["run", quantile]:
            session.select_run(float(quantile))
        case ["slow_motion", is_slow_motion]:
            session.set_slow_motion(is_slow_motion)
        case ["setting", name, text, continues_drag]:
            session.change_setting(name, text, continues_drag)
        case ["click", position, em_lengths, class_index]:
            session.toggle_point(Click(position, em_lengths, class_index))
        case ["fragment", fragment]:
            session.load_fragment(fragment)
        case ["file", filename, content]:
            session.load_csv(filename, None if content is None else b64decode(content))
        case ["resume", is_playing, is_slow_motion]:
            session.resume_after_reconnection(is_playing, is_slow_motion)
        case _:
            raise ValueError(f"The page sent an unknown command: {command}.")
