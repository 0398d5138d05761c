"""What a page says of itself each time it calls, and the machine that follows from that."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgeplant.devices.browser.messages import Fields
from edgeplant.runtime.device_info import MachineInfo

CPU_KIND = "wasm"
_MOST_CORES = 1024
# The first match counts, since most browsers also claim to be Chrome or Safari.
_BROWSERS = {
    "Edge": r"Edg\w*/(\d+)",
    "Samsung Internet": r"SamsungBrowser/(\d+)",
    "Opera": r"OPR/(\d+)",
    "Firefox": r"(?:Firefox|FxiOS)/(\d+)",
    "Chrome": r"(?:Chrome|CriOS)/(\d+)",
    "Safari": r"Version/(\d+).*Safari",
}
_SYSTEMS = {
    "Android": "Android",
    "iOS": "iPhone|iPad",
    "ChromeOS": "CrOS",
    "Windows": "Windows",
    "macOS": "Macintosh",
    "Linux": "Linux",
}


@dataclass(frozen=True)
class Visitor:
    """A browser on one machine, which may have several pages."""

    key: str  # random, and kept in the browser's storage
    host: str  # its address on the network
    agent: str
    cores: int
    board: str  # what tells one model of phone from another: its GPU and its screen
    has_threads: bool

    def is_same(self, other: Visitor) -> bool:
        """A phone keeps its key when its address changes, and its address in a private tab. Its twin has neither."""
        alike = (self.agent, self.cores) == (other.agent, other.cores)
        return alike and (self.key == other.key or self.host == other.host)

    def machine(self) -> MachineInfo:
        """Its name leaves the version out, so that a study can be resumed after the browser has updated itself."""
        system = next((name for name, pattern in _SYSTEMS.items() if re.search(pattern, self.agent)), "another system")
        name = browser = "a browser"
        for known, pattern in _BROWSERS.items():
            if found := re.search(pattern, self.agent):
                name = known
                browser = f"{known} {found[1]}"
                break
        return MachineInfo(
            name=f"{name} on {system}",
            board=self.board or None,
            cpu="WebAssembly",
            cpu_kind=CPU_KIND,
            cores=self.cores,
            system=system,
            browser=browser,
        )


@dataclass(frozen=True)
class Call:
    """A page's sign of life, which comes about once a second."""

    visitor: Visitor
    page: str  # random, and new each time that the page is loaded
    number: int  # counts the page's calls, which may overtake each other
    visible: bool
    job: int  # the last that it took up, or 0
    steps: int  # of that job, which only ever rises while the job gets on
    done: float  # the share of that job

    @classmethod
    def read(cls, sent: Fields, host: str) -> Call:
        about = sent.part("browser")
        visitor = Visitor(
            key=about.text("key"),
            host=host,
            agent=about.text("agent"),
            cores=about.count("cores", _MOST_CORES, least=1),
            board=about.text("board"),
            has_threads=about.flag("has_threads"),
        )
        return cls(
            visitor=visitor,
            page=sent.text("page"),
            number=sent.count("number"),
            visible=sent.flag("visible"),
            job=sent.count("job"),
            steps=sent.count("steps"),
            done=sent.number("done", most=1),
        )
