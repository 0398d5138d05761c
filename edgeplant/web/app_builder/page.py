"""The app's page. It holds all the code and the words, so that a phone never has half of one release."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from edgeplant.web.app_builder.icons import THEME_COLOUR
from edgeplant.web.app_builder.words import LANGUAGE, NAME, Words

SOURCES = Path(__file__).parents[1] / "app"
MAIN = "app/main.js"
ENGINE = "onnxruntime-web.js"
# Nothing may be sent anywhere. A hosted app may only ask its own host for its files.
_POLICY = (
    "default-src 'none'; script-src {scripts} data: 'wasm-unsafe-eval'; style-src {style}; "
    "img-src data: blob:{own_host}; base-uri 'none'; form-action 'none'"
)
_HOSTED_POLICY = "; connect-src 'self'; manifest-src 'self'; worker-src 'self'"
# A classic script, so that a browser that is too old for the app's modules can still say so.
_START = (
    f'import("{ENGINE}").then(() => import("{MAIN}"))'
    '.catch((error) => { console.error(error); document.getElementById("too-old").hidden = false; });'
)


@dataclass(frozen=True)
class Page:
    words: Words
    imports: Mapping[str, str]  # a module's name -> its data address
    config: Mapping[str, Any]  # as app/config.js describes it

    def hosted(self, links: Mapping[str, str]) -> str:
        """The page of a site. `links` has the addresses of its icons and manifest, by their `rel`."""
        return self._render(links, embedded=None)

    def single_file(self, icon: str, embedded: Mapping[str, bytes]) -> str:
        """The page with the engine and the model inside, by their paths."""
        return self._render({"icon": icon}, embedded)

    def _render(self, links: Mapping[str, str], embedded: Mapping[str, bytes] | None) -> str:
        is_hosted = embedded is None
        style = (SOURCES / "style.css").read_text(encoding="utf-8")
        import_map = _script_json({"imports": self.imports})
        policy = _POLICY.format(
            scripts=f"{_allowing(import_map)} {_allowing(_START)}",
            style=_allowing(style),
            own_host=" 'self'" if is_hosted else "",
        )
        config = _script_json({**self.config, "is_single_file": not is_hosted})
        scripts = [f'<script type="application/json" id="config">{config}</script>']
        for path, contents in (embedded or {}).items():
            scripts.append(f'<script type="text/plain" id="{path}">{base64.b64encode(contents).decode()}</script>')
        scripts += [f'<script type="importmap">{import_map}</script>', f"<script>{_START}</script>"]
        return Template((SOURCES / "page.html").read_text(encoding="utf-8")).substitute(
            {key: escape(self.words.phrase(key).text) for key in (LANGUAGE, NAME, "loading", "cannot_start")},
            direction=self.words.direction,
            policy=policy + _HOSTED_POLICY if is_hosted else policy,
            theme_colour=THEME_COLOUR,
            links="\n".join(f'<link rel="{rel}" href="{address}">' for rel, address in links.items()),
            style=style,
            scripts="\n".join(scripts),
        )


def integrity_of(contents: bytes) -> str:
    """A digest in the form that browsers check."""
    return f"sha256-{base64.b64encode(hashlib.sha256(contents).digest()).decode()}"


def _allowing(inline: str) -> str:
    return f"'{integrity_of(inline.encode())}'"


def _script_json(document: object) -> str:
    """JSON in which no user's text can end the script element."""
    return json.dumps(document, separators=(",", ":")).replace("<", "\\u003c")
