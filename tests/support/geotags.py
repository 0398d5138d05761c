"""GPX tracks, and photos with a time and a position."""

from datetime import datetime, timezone

import numpy as np
from PIL import Image

NOON = datetime(2026, 5, 4, 12, tzinfo=timezone.utc).timestamp()


def gpx(*segments):
    point = '<trkpt lat="{1}" lon="{2}"><time>2026-05-04T12:{0}Z</time></trkpt>\n'
    body = "".join(f"<trkseg>{''.join(point.format(*each) for each in points)}</trkseg>" for points in segments)
    return f'<?xml version="1.0"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk>{body}</trk></gpx>'


def photo_with(path, pixels=None, taken="2026:05:04 14:00:00", zone="+02:00", **gps):
    exif = Image.Exif()
    exif[0x8769] = {0x9003: taken} | ({0x9011: zone} if zone else {})
    exif[0x8825] = {1: "S", 2: (20.0, 36.0, 0.0), 3: "W", 4: (41.0, 30.0, 0.0)} | {
        int(k[1:]): v for k, v in gps.items()
    }
    Image.fromarray(np.zeros((8, 8, 3), np.uint8) if pixels is None else pixels[..., ::-1]).save(
        path, exif=exif, quality=95
    )
    return path
