"""The web page in docs/apps.md works as it is printed."""

import re
from pathlib import Path

import cv2

from edgeplant.runtime.selftest import cases
from tests.support.js_parity import write_drawn_bundle

MANUAL = Path(__file__).resolve().parents[3] / "docs" / "apps.md"
CHOOSE_PHOTOS = """async (address, photo) => {
  const until = async (holds) => {
    for (let tries = 0; !holds() && tries < 3000; tries++) await new Promise((done) => setTimeout(done, 20));
  };
  const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), { src: address }));
  const find = (selector) => frame.contentDocument.querySelector(selector);
  await until(() => find("input")?.disabled === false);
  const answers = [];
  for (const bytes of [photo, "no photo"]) {
    const chosen = new DataTransfer();
    chosen.items.add(new File([bytes], "leaf.png"));
    find("p").textContent = "";
    Object.assign(find("input"), { files: chosen.files }).dispatchEvent(new Event("change"));
    await until(() => find("p").textContent);
    answers.push(find("p").textContent);
  }
  frame.remove();
  return answers;
}"""


def test_the_first_page_names_a_disease_and_shows_an_error(page, tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL))
    write_drawn_bundle("lesion-vote", tmp_path / "study" / "best")
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], {})
    (tmp_path / "site" / "index.html").write_text(blocks["html"])
    photo = cv2.imencode(".png", cases.photo())[1]
    label, error = page.call(CHOOSE_PHOTOS, page.serve(tmp_path / "site" / "index.html"), photo)
    assert label == "rust"
    assert error.startswith("leaf.png cannot be read")
