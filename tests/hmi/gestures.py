"""What a person does on a page."""

from playwright.sync_api import expect


def press(within, name):
    within.get_by_role("button", name=name, exact=True).first.click()


def confirm(page, name, **typed):
    for label, text in typed.items():
        page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)
