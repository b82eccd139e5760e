"""The state of the side panel's controls, which page.html lays out."""

from jaxnn.play.session.menus import Menus, RuleEntry
from jaxnn.play.session.settings import Settings, get_allowed_values, get_effective_settings
from jaxnn.play.session.signatures import has_parameter


def format_options(menus: Menus) -> dict[str, list[str]]:
    """Return the values that each control offers, by the name of its setting."""
    allowed_values = get_allowed_values(menus)
    return {name: list(map(str, allowed_values[name])) for name in allowed_values.keys() - {"seed"}}


def build_control_states(menus: Menus, settings: Settings) -> dict[str, tuple[str, bool]]:
    """Return the value of each control, and whether it is enabled, which it is if it has effect."""
    effective_settings = get_effective_settings(menus, settings)
    values = settings._asdict() | effective_settings
    enabled_names = {*effective_settings, "view"}
    if menus.rules[settings.rule].is_perceptron:
        enabled_names.remove("layers")
    return {name: (str(values[name]), name in enabled_names) for name in format_options(menus)}


def get_rule_note(rule: RuleEntry) -> str:
    if not has_parameter(rule.factory, "rate"):
        return "This rule has no learning rate to set."
    if rule.is_perceptron:
        return "This rule trains no hidden layers. For those, choose SGD or Adam."
    return ""
