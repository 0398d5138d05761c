import pytest

from benchmarks.app_load import first_load
from edgeplant import workflows
from tests.support.phone_app import LAN_HOST, phone, static_host


@pytest.mark.long
def test_the_first_load_is_under_six_megabytes_beyond_the_model(bundle_for):
    load = first_load(bundle_for("classify"))
    assert 3e6 < load["beyond_model_bytes"] < 6e6
    assert load["second_load_bytes"] < 1e4


def test_the_app_outlives_its_host_and_the_browser_and_takes_a_new_model(bundle_for, photos, tmp_path):
    site = tmp_path / "site"
    workflows.app(bundle_for("classify"), site / "crops" / "coffee")
    with static_host(site) as host, phone(tmp_path / "profile") as app:
        address = f"{host.url}crops/coffee/"
        app.visit(address)
        assert app.text(".readiness") == "Works with no network"
        assert app.call("Page.getInstallabilityErrors") == {"installabilityErrors": []}
        loaded = len(host.requests)
        app.diagnose(photos.spotted)
        app.correct("mildew", note="plot 4")
        assert host.requests[loaded:] == []
        with static_host(site) as elsewhere:
            assert app.value_of(f"fetch('{elsewhere.url}', {{mode: 'no-cors'}}).catch(() => 'refused')") == "refused"
            assert app.value_of(f"Object.assign(new Image(), {{src: '{elsewhere.url}'}}).decode().catch(() => 0)") == 0
            assert elsewhere.requests == []
        app.quit()
    assert {method for method, _ in host.requests} == {"GET"}

    with phone(tmp_path / "profile") as app:
        app.visit(f"{address}index.html?from=poster")
        assert app.diagnose(photos.rusty)[0] == "Rust"

        built = workflows.app(bundle_for("detect"), site / "crops" / "coffee")
        with static_host(site, host.server_port) as host:
            app.visit(address)
            app.wait_until(f"config.textContent.includes('{built['bundle']}') && document.querySelector('.readiness')")
        assert sum(size for _, size in host.sent) < built["model_bytes"] + 1e6  # the engine stays
        cached = "caches.keys().then(async ([name]) => (await (await caches.open(name)).keys()).length)"
        assert app.value_of(cached) == len(list(site.rglob("files/*"))) + 1
        assert app.diagnose(photos.spotted)[0] == "Rust + Mildew"
        app.go_back("home")
        app.press("history", then="history")
        app.tap("li:nth-child(3) .entry")
        app.wait_for_screen("result")
        assert app.answer() == ["Mildew", "Corrected by you"] and "Note: plot 4" in app.text("main")


@pytest.mark.long
def test_a_broken_download_goes_on_and_an_emptied_cache_is_filled_again(open_app, host, photos):
    host.most_bytes = 1_500_000  # the engine has nearly three times as many
    app = open_app("classify")
    assert app.text(".readiness") == "Works with no network"

    app.value_of("caches.keys().then(([name]) => caches.delete(name))")
    host.most_bytes = None
    app.visit(host.url)
    asked = len(host.requests)
    app.visit(host.url)
    assert [path for _, path in host.requests[asked:] if path.endswith(("/", ".html", ".bin"))] == []
    assert app.diagnose(photos.spotted)[0] == "Rust"

    app.value_of("navigator.standalone = false")  # as in Safari on an iPhone
    app.go_back("home")
    assert "Add to Home Screen" in app.text(".install")


def test_a_browser_without_import_maps_says_that_it_is_too_old(browser, host, bundle_for, tmp_path):
    workflows.app(bundle_for("classify"), tmp_path / "site")
    page = tmp_path / "site" / "index.html"
    page.write_bytes(page.read_bytes().replace(b'type="importmap"', b'type="unknown"'))
    browser.visit(host.url, ready=".notice:not([hidden])")
    assert "update the browser" in browser.text("main")


def test_the_single_file_works_alone_from_disk(browser, bundle_for, photos, tmp_path):
    workflows.app(bundle_for("lesion-vote"), tmp_path / "app")
    file = (tmp_path / "app" / "single-file.html").rename(tmp_path / "leaf check (1).html")
    browser.visit(file.as_uri())
    assert browser.diagnose(photos.spotted)[0] == "Rust"
    assert browser.value_of("performance.getEntriesByType('resource').length") == 0
    browser.visit(file.as_uri(), ready=".entry")
    assert browser.export(tmp_path / "downloads").suffix == ".zip"


@pytest.mark.long
def test_plain_http_diagnoses_and_offers_nothing_that_it_lacks(browser, host, bundle_for, photos, tmp_path):
    workflows.app(bundle_for("classify"), tmp_path / "site")
    browser.visit(host.url.replace("127.0.0.1", LAN_HOST))
    assert browser.text(".readiness") == "Needs the network to start" and not browser.count("button[name=live]")
    browser.press("yes")
    browser.wait_until("toast.innerText.includes('only to an https site')")
    assert browser.diagnose(photos.spotted)[0] == "Rust"
    browser.go_back("home")
    assert browser.export(tmp_path / "downloads").suffix == ".zip"


@pytest.mark.slow
def test_an_update_that_is_half_uploaded_leaves_the_app_as_it_was(open_app, host, bundle_for, photos, tmp_path):
    app = open_app("classify")
    built = workflows.app(bundle_for("detect"), tmp_path / "site")
    (tmp_path / "site" / "files" / f"{built['bundle'][:16]}.bin").write_bytes(b"cut sh")
    app.value_of("navigator.serviceWorker.ready.then((ready) => (window.ready = ready).update()).then(() => 0)")
    app.wait_until("!ready.installing")
    assert ("GET", f"/files/{built['bundle'][:16]}.bin") in host.requests
    app.visit(host.url)
    assert app.diagnose(photos.spotted)[0] == "Rust"
