"""`field report`: a page, a table and map files, from a field log. It needs only the base install."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path
from typing import Any

from edgeplant.field import log as logs
from edgeplant.field.app_exports import find_exports
from edgeplant.field.app_log import as_log
from edgeplant.field.report import exports
from edgeplant.field.report.conclusion import conclusion_of
from edgeplant.field.report.grid import CELL_RANGE_M
from edgeplant.field.report.page import render
from edgeplant.field.report.pictures import picture_of
from edgeplant.field.report.survey import Survey, survey_of
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.outputs import check_out

PAGE = "report.html"
TABLE = "observations.csv"
POINTS = "observations.geojson"
GRID = "grid.geojson"
WAYPOINTS = "findings.gpx"
_NO_ROOM = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT)


def write_report(
    folder: str | Path, out: str | Path | None = None, cell_m: float | None = None, bundle: str | Path | None = None
) -> dict[str, Any]:
    """Write the report into the log's folder, or with its pictures into `out`. Return its figures and its `files`.

    `cell_m` is the side of the grid's cells. `bundle`, a folder or the start of a digest, leaves all others out.
    `folder` may also be an export of the phone app, or a folder of such.
    """
    folder = Path(folder).expanduser()
    least_m, most_m = CELL_RANGE_M
    if cell_m is not None and not least_m <= cell_m <= most_m:
        raise EdgeplantError(f"--cell must be from {least_m:g} to {most_m:,} metres, got {cell_m}.")
    if not folder.exists():
        raise EdgeplantError(f"{folder} does not exist. Name a field log's folder, or the ZIP that the app exported.")
    if not (folder / logs.LOG).is_file() and (app_exports := find_exports(folder)):
        with as_log(app_exports) as log_folder:
            return write_report(log_folder, _folder_for_app(folder, out), cell_m, bundle)
    if folder.suffix.lower() == ".zip" and folder.is_file():
        raise EdgeplantError(f"{folder} is not as the app exported it. Unpack it, and give its folder.")
    target = folder
    if out is not None and Path(out).expanduser().resolve() != folder.resolve():
        target = check_out(Path(out), [folder], resumable_by=TABLE)
        if (target / logs.LOG).exists():
            raise EdgeplantError(f"{out} holds another field log. Choose a new or empty folder for the report.")
    try:
        with logs.reading(folder) as connection:
            survey = survey_of(connection, folder, bundle, cell_m)
            target.mkdir(parents=True, exist_ok=True)
            exports.write_table(target / TABLE, exports.observations(connection, survey, folder))
            exports.write_points(target / POINTS, exports.observations(connection, survey, folder))
            exports.write_waypoints(target / WAYPOINTS, exports.observations(connection, survey, folder))
        exports.write_grid(target / GRID, survey)
        write_atomic(target / PAGE, render(survey, folder, target))
    except OSError as error:
        if error.errno not in _NO_ROOM or not os.access(folder / logs.LOG, os.R_OK):
            raise
        raise EdgeplantError(
            f"{target} cannot be written ({error.strerror}). Name another folder with --out."
        ) from error
    if target != folder:
        _copy_pictures(survey, folder, target)
    files = [str(target / name) for name in (PAGE, TABLE, POINTS, GRID, WAYPOINTS)]
    return {"conclusion": conclusion_of(survey), **survey.summary(), "files": files}


def _folder_for_app(given: Path, out: str | Path | None) -> Path:
    """The report of the app's exports goes into their folder, or beside a lone ZIP, unless `out` says where."""
    if out is not None:
        return check_out(Path(out), [given], resumable_by=TABLE)
    return given / "report" if given.is_dir() else given.with_name(f"{given.stem}-report")


def _copy_pictures(survey: Survey, folder: Path, target: Path) -> None:
    """The page and the tables name them, and should still find them when the card is gone."""
    for mark in survey.marks:
        if picture := picture_of(folder, mark.status, mark.snapshot):
            copy = target / str(mark.snapshot)
            copy.parent.mkdir(exist_ok=True)
            if not copy.exists() or copy.stat().st_size != picture.stat().st_size:
                shutil.copyfile(picture, copy)
