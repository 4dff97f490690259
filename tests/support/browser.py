from playwright.sync_api import expect

SLIDER = "Maximum prompt size in tokens"
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


def upload(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


class Tab:
    """The page, in a user's words."""

    def __init__(self, page):
        self.page = page
        self.box = page.get_by_label("Message", exact=True)
        self.messages = page.locator("article > .text")
        self.wait_until_live()

    def wait_until_live(self):
        expect(self.page.locator(".badge")).to_be_visible()
        expect(self.page.locator(".composer textarea[data-field]")).to_be_attached()

    def reload(self):
        self.page.reload()
        self.wait_until_live()

    def go(self, name):
        if (tab := self.page.get_by_role("tab", name=name, exact=True)).is_visible():
            return tab.click()
        self.page.locator("#tabs > .tab-wrapper .overflow-menu > button").click()  # a narrow page
        return self.page.locator(".overflow-dropdown").get_by_text(name, exact=True).click()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def text(self, words):
        return self.page.get_by_text(words).locator("visible=true")

    def number(self, label):
        return self.page.get_by_label(f"number input for {label}")

    def choose(self, label, option):
        value = self.picker(label).locator("option", has_text=option).first.get_attribute("value")
        self.picker(label).select_option(value)

    def picker(self, label):
        return self.page.get_by_role("combobox", name=label, exact=True)

    def chosen(self, label):
        return self.picker(label).locator("option:checked")

    def field(self, label):
        return self.page.get_by_role("textbox", name=label, exact=True)

    def refusal(self, words):
        """It counts only if it is seen without scrolling."""
        expect(line := self.page.locator(".alert", has_text=words).locator("visible=true")).to_be_in_viewport(ratio=0.9)
        return line

    def wait_until_saved(self):
        expect(self.page.locator("[data-unsaved]")).to_have_count(0)

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def say(self, text):
        self.send(text)
        expect(self.box).to_have_value("")
        expect(self.button("Send")).to_be_visible()
