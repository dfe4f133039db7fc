"""What the operator's page still shows once something is over."""

from playwright.sync_api import expect, sync_playwright

from daemon_rig import free_port, until
from daemon_rig.daemon import Daemon


def test_a_last_picture_grows_with_its_tile_and_an_old_error_does_not_return(
    tmp_path, small_bundle, clip, program
):
    with (
        sync_playwright() as playwright,
        Daemon(tmp_path, small_bundle.folder, {"gate": {"url": str(clip)}}) as daemon,
    ):
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 180, "height": 700})
        page.set_default_timeout(60_000)
        until(lambda: daemon.camera("gate")["state"] == "ended")
        page.goto(daemon.url)
        picture = page.locator(".tile img")
        expect(picture).to_have_js_property("naturalWidth", 160, timeout=60_000)
        page.set_viewport_size({"width": 1200, "height": 700})
        expect(picture).to_have_js_property("naturalWidth", 320, timeout=60_000)

        page.get_by_role("button", name="Add camera").click()
        page.get_by_label("Name", exact=True).fill("porch")
        page.get_by_label("URL").fill(f"rtsp://127.0.0.1:{free_port()}/a")
        # As a double click does. The second is refused, after the first has closed the dialog.
        with page.expect_response(lambda response: response.status == 409):
            page.locator("#add form").evaluate("form => (form.requestSubmit(), form.requestSubmit())")
        expect(page.locator("#add .error")).to_contain_text("of that name", timeout=60_000)
        expect(page.locator(".tile")).to_have_count(2, timeout=60_000)
        page.get_by_role("button", name="Add camera").click()
        assert page.locator("#add .error").text_content() == ""
