"""A playground tab in a stock Firefox. Selenium drives it, as Playwright needs its own build."""

import shutil

from selenium.common.exceptions import JavascriptException
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService
from selenium.webdriver.support.wait import WebDriverWait

from experiments.benchmarks.browser import IS_IDLE, TIMEOUT_MILLISECONDS, Tab

FIREFOX_PATH, GECKODRIVER_PATH = shutil.which("firefox"), shutil.which("geckodriver")


def launch_firefox():
    """Return a driver, a context manager. Given geckodriver, Selenium downloads nothing."""
    options = FirefoxOptions()
    options.add_argument("-headless")
    return Firefox(options, FirefoxService(GECKODRIVER_PATH))


class FirefoxTab(Tab):
    def __init__(self, driver, url):
        self._driver, self._parent_window = driver, driver.current_window_handle
        driver.switch_to.new_window("tab")
        driver.get(url)
        self.wait_until(IS_IDLE)

    def close(self):
        self._driver.close()
        self._driver.switch_to.window(self._parent_window)

    def evaluate(self, expression):
        return self._driver.execute_script(f"return ({expression})")

    def wait_until(self, expression):
        # A script fails if the page reloads under it.
        wait = WebDriverWait(self._driver, TIMEOUT_MILLISECONDS / 1000, 0.05, [JavascriptException])
        wait.until(lambda _: self.evaluate(expression))

    def click_pixels(self, positions, hold_seconds=0, pause_seconds=0):
        actions = ActionChains(self._driver, duration=0).w3c_actions
        for position in positions:
            pointer = actions.pointer_action.move_to_location(*map(round, position))
            pointer.pointer_down().pause(hold_seconds).pointer_up().pause(pause_seconds)
        actions.perform()

    def set_input_file(self, path):
        self._driver.find_element("id", "file").send_keys(str(path))
