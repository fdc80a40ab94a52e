"""A rule's schedule and the mode, on a phone."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.support.page import PERSON, card, has_no_sideways_scroll, sending


def test_a_schedule_and_modes_are_edited_and_the_switch_arms_the_rule(page, fake_server):
    def rule():
        return fake_server.stream("door")["queries"][0]["alert"]

    start, end = (datetime.now(UTC).astimezone() + timedelta(hours=hours) for hours in (2, 3))
    fake_server.http.put("/v1/streams/door", json={"queries": [PERSON | {"alert": {}}]})
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{fake_server.url}/#camera/door")
    during, switch = page.get_by_label("Armed during"), page.locator("#mode")
    expect(page.locator("#always-armed")).to_be_visible()

    during.fill("22:00-26:00")
    page.locator("#save").click()
    expect(page.locator("#problem")).to_contain_text("'26:00' is no time of day")
    expect(during).to_have_attribute("aria-invalid", "true")
    assert "during" not in rule()

    during.fill(f"Daily {start:%H:%M} \u2013 {end:%H:%M}\n")
    page.get_by_role("checkbox", name="Away").check()
    page.locator("#save").click()
    expect(during).to_have_value(span := f"mon-sun {start:%H:%M}-{end:%H:%M}")
    expect(page.locator("#unsaved")).to_be_hidden()
    assert (rule()["during"], rule()["modes"]) == ([span], ["away"])
    with sending(fake_server, "door"):
        expect(card(page, "person")).to_contain_text("Yes")
        expect(card(page, "person")).to_contain_text(f"Not armed until {start:%H:%M}, or the mode is Away")
        assert fake_server.stream("door")["alerting"] == []
        switch.get_by_text("Away").click()
        expect(card(page, "person").locator(".alarm")).to_be_visible()
        page.get_by_role("link", name="Cameras").click()
        expect(page.locator(".tile")).to_contain_text("Armed while the mode is Away")
        fake_server.http.put("/v1/mode", json={"mode": "home"})
        expect(switch.get_by_label("Home")).to_be_checked()
    assert has_no_sideways_scroll(page)
