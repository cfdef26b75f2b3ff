"""`fedtutor site report` and `site export`: answers for a school board, and for one student."""

import re
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from fedtutor.cli import options, teach


def report(
    since: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="Count only what was sent from this day on."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The default is site-report-DATE.html.")] = None,
    force: options.Force = False,
    folder: options.SiteFolder = options.SITE_FOLDER,
    json: options.Json = False,
) -> None:
    """Write a page to print: what left, what joining gained, and how groups of students fared."""
    from fedtutor.comparison.school_report import school_report
    from fedtutor_client.folder import SiteHome
    from fedtutor_common.runtime.files import write_result

    made = school_report(SiteHome(folder), since=since.timestamp() if since else 0)
    name = time.strftime("site-report-%Y-%m-%d.html")
    path = write_result(out, name, made.document().html().encode(), force=force)
    if json:
        options.print_json(made.as_json() | {"path": str(path.resolve())})
    else:
        print(path)


def export(
    student: Annotated[str, typer.Argument(help="The student's id.")],
    roster: teach.Roster = None,
    out: Annotated[Path | None, typer.Option(help="The default is student-ID.json.")] = None,
    force: options.Force = False,
    folder: options.SiteFolder = options.SITE_FOLDER,
) -> None:
    """Write all that this site holds about one student, for a request of access."""
    from pydantic_core import to_json

    from fedtutor_client.folder import SiteHome
    from fedtutor_client.tutoring.students.student_data import student_data
    from fedtutor_common.runtime.files import write_result

    options.use_one_thread()
    content = to_json(
        student_data(SiteHome(folder), student, roster), indent=2, inf_nan_mode="null"
    )
    name = "student-{}.json".format(re.sub(r"\W+", "-", student)[:100])
    print(write_result(out, name, content, force=force, mode=0o600))
