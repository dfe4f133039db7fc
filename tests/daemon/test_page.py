"""The operator's page, in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from daemon_rig import PATIENCE, free_port, until
from daemon_rig.daemon import Daemon
from daemon_rig.servers import WebServer

NAME = "<img src=x onerror=alert(1)>"
TOKEN = "a token with ü in it"
expect.set_options(timeout=1000 * PATIENCE)
# In one step and inside the page, so that no request from before is reported late and counted.
HIDE_AND_COUNT = """() => {
    Object.defineProperty(document, "hidden", {value: true, configurable: true});
    const fetch = window.fetch;
    window.fetches = 0;
    window.fetch = (...given) => (window.fetches++, fetch(...given));
}"""


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1200, "height": 700})
    page.set_default_timeout(1000 * PATIENCE)
    yield page
    page.close()


def test_an_operator_signs_in_watches_and_manages_cameras(page, tmp_path, small_bundle, clip):
    places = {"zones": {NAME: [[0, 0], [1, 0], [1, 1]]}, "lines": {"door": [[0, 1], [1, 0]]}}
    cameras = {NAME: {"url": str(clip), "loop": True, "threshold": 0, **places}}
    requests, errors, dialogs = [], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.accept()))
    with Daemon(tmp_path, small_bundle.folder, cameras, http={"token": TOKEN}) as daemon:
        page.goto(daemon.url)
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Sign in").click()
        tile = page.locator(".tile").first
        expect(tile.locator("h2")).to_have_text(NAME)
        expect(tile.locator(".badge")).to_have_text("ok")
        expect(tile.locator(".box").first).to_be_attached()
        expect(tile.locator("polygon, polyline")).to_have_count(2)
        expect(tile.locator(".keys")).to_contain_text("%")
        expect(page.locator("#events")).to_contain_text("camera online")
        expect(tile.locator("img")).to_have_js_property("naturalWidth", 320)

        page.get_by_role("button", name="Add camera").click()
        page.get_by_label("Name", exact=True).fill("porch")
        page.get_by_label("URL").fill("/etc/hostname")
        page.get_by_role("button", name="Add", exact=True).click()
        expect(page.locator("#add .error")).to_contain_text("rtsp://")
        page.get_by_label("URL").fill(f"rtsp://me:s3cr3t@127.0.0.1:{free_port()}/a")
        page.get_by_role("button", name="Add", exact=True).click()
        expect(page.locator(".tile.stale", has_text="porch").locator(".notice")).to_contain_text(
            "Offline: Connection refused"
        )
        assert "s3cr3t" not in page.content()
        page.get_by_role("button", name="Remove").click()
        expect(page.locator(".tile")).to_have_count(1)

        page.evaluate(HIDE_AND_COUNT)
        page.wait_for_timeout(1200)
        assert page.evaluate("fetches") == 0, "a hidden tab asks for nothing"
        page.evaluate("delete document.hidden")
        until(lambda: page.evaluate("fetches"))
    expect(page.locator("#status")).to_have_text("unreachable")
    assert (errors, dialogs) == ([], ["Remove porch?"])
    assert all(url.startswith((daemon.url, "data:")) for url in requests)


def test_another_site_cannot_drive_it_or_see_its_pictures(page, tmp_path, small_bundle, clip):
    attempts = """async (url) => {
        const body = JSON.stringify({name: "planted", url: "rtsp://127.0.0.1:1/a"});
        const request = {method: "POST", mode: "no-cors", body: new Blob([body])};
        await fetch(url + "/api/cameras", request).catch(() => {});
        const image = Object.assign(new Image(), {src: url + "/api/snapshots/gate"});
        return image.decode().then(() => "seen", () => "refused");
    }"""
    with (
        Daemon(tmp_path, small_bundle.folder, {"gate": {"url": str(clip), "loop": True}}) as daemon,
        WebServer({"/": ("text/html", lambda: [b"<link rel=icon href=data:,>"])}) as other,
    ):
        daemon.wait_for_results("gate")
        page.goto(other.url)
        assert page.evaluate(attempts, daemon.url) == "refused"
        assert list(daemon.health()["cameras"]) == ["gate"]
        page.goto(daemon.url)
        expect(page.locator(".tile img")).to_be_visible()
