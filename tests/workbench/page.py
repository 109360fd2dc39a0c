"""The workbench's page, as a test works it."""

from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.browser import find, resize, texts


class Page:
    def __init__(self, browser, session):
        self.browser, self.session = browser, session

    def until(self, condition):
        """An element may be painted anew between being found and being used, so that is tried again."""
        return WebDriverWait(self.browser, 60, 0.02, [StaleElementReferenceException]).until(
            lambda _: condition()
        )

    def shows(self, selector, text):
        self.until(lambda: any(text in each for each in texts(self.browser, selector)))

    def click(self, text, within="body"):
        script = """const buttons = [...document.querySelectorAll(arguments[0])];
            return buttons.find((each) => each.innerText.includes(arguments[1]))"""

        def attempt():
            if found := self.browser.execute_script(script, f"{within} button", text):
                found.click()
            return found

        self.until(attempt)

    def open_menu(self, name):
        selector = f".class-row [title='Rename, merge or delete {name}']"
        self.until(lambda: [each.click() for each in find(self.browser, selector)])

    def press(self, *keys, holding=None):
        chain = ActionChains(self.browser, duration=0)
        (
            chain.key_down(holding).send_keys(*keys).key_up(holding) if holding else chain.send_keys(*keys)
        ).perform()

    def drag(self, start, *path, pressing=""):
        """Points are screen pixels from the middle of the open image. With no `path`, it is a click."""
        canvas, chain = find(self.browser, "#viewer canvas")[0], ActionChains(self.browser, duration=0)
        chain.move_to_element_with_offset(canvas, *start).click_and_hold()
        for point in path:
            chain.move_to_element_with_offset(canvas, *point)
        chain.send_keys(pressing).release().perform()

    def mark(self, *points):
        """Drags through these points of an open image of 40 x 32 pixels, after `open_image`."""
        self.drag(*((round(8 * (x - 20)), round(8 * (y - 16))) for x, y in points))

    def open_image(self, name):
        """Opens an image, with each of its pixels 8 wide."""
        script = """const [name, done] = arguments;
            [...document.querySelectorAll(".tile")].find((tile) => tile.title === name).ondblclick();
            import("./static/opened.js").then(function zoom(opened) {
              if (!opened.isReady()) return setTimeout(zoom, 10, opened);
              requestAnimationFrame(() => done(opened.stage.zoomBy(8 / opened.stage.zoom)));
            });"""
        self.browser.execute_async_script(script, name)

    def labels(self):
        return {name: marks[0].label for name, marks in self.session.labels.table.marks.items()}

    def stores(self, labels):
        self.until(lambda: self.labels() == labels)

    def saved(self):
        """Gives the marks once every change so far has been answered."""
        self.until(lambda: "Saving" not in texts(self.browser, "#history")[0])
        return self.session.labels.table.marks

    def fits_a_phone(self):
        resize(self.browser, 390)
        overflow = "return [document.body, scroller].some((each) => each.scrollWidth > each.clientWidth)"
        self.until(lambda: not self.browser.execute_script(overflow))
        resize(self.browser, 1280)
