import json

import pytest

import edgeplant
from edgeplant import workflows
from edgeplant.field.judging import judge_for
from edgeplant.field.settings import Settings
from tests.support.bundle_edits import edited, with_other_answers
from tests.support.pages import open_page
from tests.support.phone_app import PORTRAIT, colour_bundle

# Whatever is wider than the screen, and every control that is too small for a thumb or out of its reach.
MISFITS = """[
  ...[...document.querySelectorAll("main, footer")].filter((part) => part.scrollWidth > part.clientWidth),
  ...[...document.querySelectorAll("button, .choice")].filter((each) => each.offsetParent && each.offsetHeight < 48),
  ...[dock.lastElementChild].filter((each) => each.getBoundingClientRect().bottom > innerHeight),
].map((each) => each.outerHTML.slice(0, 80))"""


def test_a_classifier_answers_as_the_field_loop_does_or_asks_for_another_photo(open_app, bundle_for, photos, tmp_path):
    app = open_app("classify")
    model = edgeplant.load(bundle_for("classify"))
    judge = judge_for(model.classes, model.manifest.produces, model.model.postprocess, Settings())
    rust = judge(model.predict(photos.spotted))
    assert app.diagnose(photos.spotted) == ["Rust", f"Confidence: {rust.confidence:.0%}"]
    assert judge(model.predict(photos.faint)).confidence < judge.min_confidence
    assert app.diagnose(photos.faint) == ["Not sure", "Perhaps: Rust"]
    assert not app.count("button[name=right]")
    retakes = {photos.black: "too dark", photos.dim: "too dark", photos.white: "too bright", photos.blurred: "blurred"}
    for photo, flaw in retakes.items():
        assert app.diagnose(photo) == [f"Retake: {flaw}"]
        assert app.text(".advice")

    (tmp_path / "notes.jpg").write_text("not a photo")
    app.go_back("home")  # however many photos were taken
    app.choose(photos.rusty, tmp_path / "notes.jpg", photos.spotted, by="gallery")
    assert app.count(".entry") == 8
    assert app.text("#toast") == "This file cannot be opened as a photo. notes.jpg"


def test_the_live_camera_diagnoses_takes_a_photo_and_is_turned_off(open_app, host):
    app = open_app("segment")
    app.call("Browser.setPermission", permission={"name": "camera"}, setting="denied")
    app.press("live", then="live")
    app.wait_for(".notice")
    assert "camera cannot be opened" in app.text(".notice")
    app.go_back("home")

    app.call("Browser.setPermission", permission={"name": "camera"}, setting="granted")
    app.press("live", then="live")
    app.wait_for(".live-answer .healthy")  # the made-up camera shows green
    app.value_of("document.querySelector('video').pause()")
    app.wait_until("!document.querySelector('video').paused")
    app.value_of("window.stream = document.querySelector('video').srcObject; 0")
    app.press("take_photo", then="result")
    assert app.answer() == ["Healthy"]
    assert app.value_of("stream.active") is False

    app.go_back("live")
    app.wait_for(".live-answer .healthy")
    app.value_of("document.querySelector('video').srcObject.getTracks()[0].stop()")
    app.wait_for(".viewfinder[hidden]")
    app.press("take_photo")
    app.page.wait_for("Page.fileChooserOpened")  # and not the last frame


@pytest.mark.slow
def test_a_model_that_works_in_tiles_takes_photos_and_no_live_frames(open_app, bundle_for, photos, tmp_path):
    (model,) = json.loads((bundle_for("detect") / "manifest.json").read_text())["models"]
    models = [model | {"preprocess": model["preprocess"] | {"tile_wh": [256, 192]}}]
    app = open_app(edited(bundle_for("detect"), tmp_path / "bundle", models=models))
    assert not app.count("button[name=live]")
    assert app.diagnose(photos.rusty)[0] == "Rust"


@pytest.mark.long
def test_a_users_words_stay_text_and_every_screen_fits(open_app, photos, tmp_path):
    markup = "</script><img src=x onerror=alert(1)> $name"
    name = "\u0635\u062f\u0623" * 20
    rows = [("app.name", markup, ""), ("app.language", "ar", ""), (markup, name, markup), ("app.take_photo", name, "")]
    (tmp_path / "words.csv").write_text("\n".join(map(",".join, [("key", "text", "advice"), *rows])), encoding="utf-8")
    bundle = colour_bundle(tmp_path / "bundle", "classify", classes=("healthy", markup, "__proto__"), gate=None)
    app = open_app(bundle, words=tmp_path / "words.csv", force=True)

    def assert_fits():
        for size_wh in ((320, 568), (740, 340), PORTRAIT):
            app.resize(size_wh)
            assert app.value_of(MISFITS) == []

    assert app.value_of("[document.title, document.dir, document.documentElement.lang]") == [markup, "rtl", "ar"]
    assert_fits()
    assert app.diagnose(photos.spotted)[0] == name
    assert app.text(".advice p") == markup
    assert "did not pass its tests" in app.text(".notice")
    assert_fits()
    app.correct("__proto__", note=markup)
    assert app.answer() == ["Proto", "Corrected by you"] and markup in app.text("main")
    for button, screen in (("change", "correct"), ("back", "result"), ("back", "home"), ("more", "more")):
        app.press(button, then=screen)
        assert_fits()
    for button, screen in (("back", "home"), ("history", "history"), ("export", "export")):
        app.press(button, then=screen)
        assert_fits()
    assert app.page.dialogs == [] and not app.count("img[src=x]")


@pytest.mark.slow
def test_a_model_that_does_not_give_its_reference_answers_never_diagnoses(browser, host, bundle_of, tmp_path):
    workflows.app(with_other_answers(bundle_of(), tmp_path / "wrong"), tmp_path / "site")
    browser.visit(host.url, ready="button[name=try_again]")
    assert "cannot start" in browser.text(".notice") and "disagree" in browser.text("main")
    assert not browser.count("button[name=take_photo]")


@pytest.mark.slow
def test_a_classifier_of_several_labels_names_each_and_can_be_told_of_none(open_app, bundle_for, photos, tmp_path):
    (model,) = json.loads((bundle_for("classify") / "manifest.json").read_text())["models"]
    classes = ["miner", "rust", "mildew"]
    postprocess = model["postprocess"] | {"kind": "sigmoid", "thresholds": [0.7] * 3}
    models = [model | {"postprocess": postprocess, "classes": classes}]
    app = open_app(edited(bundle_for("classify"), tmp_path / "bundle", models=models, classes=classes))
    assert app.diagnose(photos.spotted)[0] == "Rust + Mildew"
    app.correct("rust", "#none")
    assert app.answer() == ["Healthy", "Corrected by you"]
    app.correct("miner", "rust")
    assert app.answer() == ["Miner + Rust", "Corrected by you"]


IN_A_FRAME = """async (page, photo) => {
  const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), { src: page }));
  const shown = async (selector) => {
    while (!frame.contentDocument.querySelector(selector)) await new Promise((done) => setTimeout(done, 50));
    return frame.contentDocument.querySelector(selector);
  };
  await shown(".readiness");
  const chosen = new frame.contentWindow.DataTransfer();
  chosen.items.add(new frame.contentWindow.File([await (await fetch(photo)).blob()], "leaf.png"));
  Object.assign(await shown("#camera"), { files: chosen.files }).dispatchEvent(new Event("change"));
  (await shown("button[name=right]")).click();
  await shown("button[name=change]");
  return (await shown(".answer")).innerText.split(/\\n+/);
}"""


@pytest.mark.slow
def test_firefox_diagnoses_and_keeps_a_check(bundle_for, photos, tmp_path):
    workflows.app(bundle_for("segment"), tmp_path / "site")
    with open_page("firefox", tmp_path) as page:
        for name in ("index.html", "single-file.html"):
            answer = page.call(IN_A_FRAME, page.serve(tmp_path / "site" / name), page.serve(photos.spotted))
            assert answer == ["Rust + Mildew", "Confirmed by you"]
