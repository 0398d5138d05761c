import os
import socket
import threading
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import EdgeplantError
from edgeplant.field.frames import Frame, Position, format_time, parse_time
from edgeplant.field.positions import gpsd, nmea, open_locator, parse_gps
from edgeplant.field.positions.exif import read_exif
from edgeplant.field.positions.gpx import Track
from edgeplant.field.settings import Settings
from edgeplant.field.sources import open_source
from edgeplant.field.state import State
from tests.support import servers
from tests.support.geotags import NOON, gpx, photo_with
from tests.support.scenes import until
from tests.support.servers import sentence


def fix(second, valid=True):
    clock, place = f"1200{second:05.2f}", "2036.0000,S,04130.0000,W" if valid else ",,,"
    rmc = f"GNRMC,{clock},{'A' if valid else 'V'},{place},0.1,0.0,040526,,,{'A' if valid else 'N'}"
    return sentence(rmc) + sentence(f"GNGGA,{clock},{place},{int(valid)},08,0.9,545.4,M,46.9,M,,")


def test_nmea_worked_example_and_what_is_no_fix():
    example = b"$GPGGA,123519,4807.038,N,01131.000,E,1,08,0.9,545.4,M,46.9,M,,*47"
    position = nmea.parse(b"\xb5b\x01$noise" + example)[1]
    assert (position.latitude, position.longitude) == pytest.approx((48.1173, 11.516667))
    assert nmea.parse(example.replace(b"4807", b"4808")) is None
    assert nmea.parse(sentence("GPGGA,123519,4807.038,N,01131.000,E,6,08,0.9,545.4,M,46.9,M,,")) == (None, None)


@given(
    st.lists(st.sampled_from(["", "A", "1", "N", "E", "nan", "inf", "-1", "9999.9", "4807.038", "1e999"]), max_size=14)
)
def test_no_sentence_breaks_the_parsers(fields):
    for kind in ("GGA", "RMC"):
        report = nmea.parse(line := sentence(",".join([f"GP{kind}", *fields])))
        assert report is None or report[1] is None or abs(report[1].latitude) <= 90
        assert gpsd.parse(line) is None


@pytest.mark.parametrize("through_gpsd", [False, True])
def test_a_receiver_gives_its_fix_until_it_is_lost_stuck_or_silent(through_gpsd):
    """The same sentences, read by us from a serial port and by gpsd."""
    (port, device), sending, over = os.openpty(), [fix], threading.Event()
    feed = socket.create_server(("127.0.0.1", 0))

    def send():
        write = feed.accept()[0].sendall if through_gpsd else lambda data: os.write(port, data)
        for tick in range(1180):
            if over.wait(0.05):
                return
            write(sending[0](tick / 20))

    daemon = servers.gpsd(f"tcp://127.0.0.1:{feed.getsockname()[1]}").start() if through_gpsd else None
    threading.Thread(target=send, daemon=True).start()
    settings = Settings(gps=f"gpsd://127.0.0.1:{daemon.port}" if daemon else os.ttyname(device), max_fix_age=0.3)
    try:
        with closing(open_locator(settings, open_source([], settings), state := State(""))) as locate:
            for fault in (lambda second: fix(second, valid=False), lambda _: fix(1), lambda _: b""):
                sending[0] = fix
                position = until(lambda: locate(Frame(None)), 10)
                assert (position.latitude, position.longitude) == pytest.approx((-20.6, -41.5))
                sending[0] = fault
                until(lambda: not any(time.sleep(0.05) or locate(Frame(None)) for _ in range(4)), 10)
            assert "no position" in state.to_dict()["troubles"][0]
    finally:
        over.set()
        if daemon:
            daemon.kill()


def test_a_track_is_followed_between_points_and_not_across_its_gaps(tmp_path):
    first = [("00:00", 10, 179.9), ("00:10.0", 11, -179.9), ("05:00", 12, 0)]
    (tmp_path / "a.gpx").write_text("\ufeff" + gpx(first, [("05:10", 13, 0)]).replace("\n", "\r\n"))
    track = Track(tmp_path / "a.gpx", 2.0, State(""))
    assert (track.at(NOON + 7.5).latitude, track.at(NOON + 7.5).longitude) == pytest.approx((10.75, -179.95))
    assert track.at(NOON + 11) == Position(11, -179.9)
    assert [track.at(NOON + seconds) for seconds in (-3, 13, 305, 313)] == [None] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (gpx(), "no track point"),
        (gpx([("00:00", 95, 0)]), "line 2.*latitude"),
        (gpx([("00:00", 5, 5)])[:-20], "not GPX"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
    ],
)
def test_a_bad_track_is_refused_by_its_cause(tmp_path, text, message):
    (tmp_path / "a.gpx").write_text(text)
    with pytest.raises(EdgeplantError, match=message):
        Track(tmp_path / "a.gpx", 2.0, State(""))


def test_exif_gives_time_and_place_unless_its_fix_is_void_or_old(tmp_path):
    path, here, fixed = tmp_path / "a.jpg", Position(-20.6, -41.5), {"_29": "2026:05:04", "_7": (11.0, 59.0, 58.0)}
    assert read_exif(photo_with(path)) == (NOON, here)
    assert read_exif(photo_with(path, zone=None, **fixed)) == (NOON, here)
    assert read_exif(photo_with(path, **fixed | {"_7": (11.0, 52.0, 0.0)})) == (NOON, None)
    assert read_exif(photo_with(path, **fixed | {"_7": (11.0, 30.0, 0.0)})) == (NOON, None)
    assert read_exif(photo_with(path, zone=None, **fixed | {"_29": "2026:05:01"}))[1] is None
    assert read_exif(photo_with(path, _9="V")) == (NOON, None)
    assert read_exif(photo_with(path, taken="0000:00:00 00:00:00", _2=(0.0,) * 3, _4=(0.0,) * 3)) == (None, None)


@given(st.integers(0, 4 * 10**12), st.sampled_from(["Z", "+00:00", "+0000", "-00"]))
def test_times_read_back(millis, zone):
    assert parse_time(format_time(millis / 1000).replace("Z", zone)) == pytest.approx(millis / 1000, abs=1.1e-3)


def test_the_forms_of_the_gps_flag_and_distances():
    assert parse_gps("GPSD") == ("gpsd", "127.0.0.1", 2947)
    assert parse_gps("gpsd:3000") == parse_gps("gpsd://127.0.0.1:3000/") == ("gpsd", "127.0.0.1", 3000)
    assert parse_gps("/dev/ttyUSB0@4800") == ("nmea", "/dev/ttyUSB0", 4800)
    assert Position(60, 0).metres_to(Position(60, 1 / 60)) == pytest.approx(1852 / 2, rel=1e-3)  # a minute is a mile
