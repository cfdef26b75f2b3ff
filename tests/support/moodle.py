"""A stand-in for Moodle's web services. It replies as Moodle 4.3 did, with made-up people."""

import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl

from tests.support.manual import blocks

TOKEN = "0123456789abcdef0123456789abcdef"
ICON = '<i class="icon fa fa-check text-success fa-fw " title="Correct" role="img"></i>'


def manuals_capabilities():
    return {
        part.partition("<")[0] for part in blocks("platforms.md", "xml")[0].split("<allow>")[1:]
    }


def _asked(stem, answer):
    return f'<div class="qtext">{stem}</div><div class="ablock">{answer}</div>'


def typed(stem, response):
    field = f'<input type="text" value="{escape(response)}" readonly="readonly" />{ICON}'
    label = '<label>Answer: <span class="sr-only">Question 1</span></label>'
    return _asked(stem, f'{label}<span class="answer">{field}</span>')


def chosen(stem, options, *picked, kind="radio"):
    rows = (
        f'<div class="r{n % 2}"><input type="{kind}" value="{n}"{" checked" * (each in picked)} />'
        f'<div data-region="answer-label"><span class="answernumber">{"abcd"[n]}. </span>'
        f'<div class="flex-fill">{each}</div></div>'
        + f'{ICON}<div class="specificfeedback">Think again.</div>' * (each in picked)
        + "</div>"
        for n, each in enumerate(options)
    )
    prompt = '<legend class="prompt h6">Select one:</legend>'
    return _asked(stem, f'{prompt}<div class="answer">{"".join(rows)}</div>')


def menu(options, picked):
    listed = (f"<option{' selected' * (each == picked)}>{each}</option>" for each in options)
    label = '<label class="accesshide">Answer 1 Question 1</label>'
    return f"{label}<select><option>Choose...</option>{''.join(listed)}</select>{ICON}"


def paired(stem, pairs, options):
    rows = (
        f'<tr><td class="text">{left}</td><td class="control">{menu(options, right)}</td></tr>'
        for left, right in pairs.items()
    )
    return _asked(stem, f'<table class="answer"><tbody>{"".join(rows)}</tbody></table>')


def essay(stem, response):
    written = f'<div class="qtype_essay_editor qtype_essay_response readonly">{response}</div>'
    return _asked(stem, f'<div class="answer">{written}</div>')


def question(
    shown, mark, *, type="shortanswer", most=1, state=None, key="", mode="deferredfeedback"
):
    """`shown` is its HTML. `mark` is a share of `most`, None while it awaits grading, or the text
    that Moodle gives."""
    if not isinstance(mark, str):
        states = {None: "needsgrading", 0: "gradedwrong", 1: "gradedright"}
        state, mark = (
            states.get(mark, "gradedpartial"),
            "" if mark is None else f"{mark * most:.2f}",
        )
    right = f'<div class="rightanswer">The correct answer is: {key}</div>' * bool(key)
    html = (
        f'<div class="que {type} {mode}"><div class="info">Question 1</div><div class="content">'
        '<div class="formulation clearfix"><h4 class="accesshide">Question text</h4>'
        f'<input type="hidden" value="3" />{shown}</div><div class="outcome clearfix">{right}</div>'
        '<div class="history clearfix"><table><tr><td>Started</td></tr></table></div></div></div>'
        "<script>M.util.js_pending('core');</script>"
    )
    return {"type": type, "html": html, "state": state, "mark": mark, "maxmark": most}


def coderunner(code, mark, *steps, state="gradedright", error="", finished_at=0):
    """A step is its action, its state and its mark. They are a minute apart, in Moodle's zone."""
    box = f'<textarea class="coderunner-answer edit_code" data-lang="Python3">\n{escape(code)}'
    shown = f'<p>Write double(n).</p><div class="prompt">Answer:</div>{box}</textarea>'
    steps = [("Started", "Not complete", ""), *steps, ("Attempt finished", "Correct", mark)]
    rows = "".join(
        f"<tr><td><a>{n + 1}</a></td><td>3/02/25, 23:{n:02}:10</td>"
        + "".join(f"<td>{escape(cell)}</td>" for cell in step)
        + "</tr>"
        for n, step in enumerate(steps)
    )
    mode = "adaptive_adapted_for_coderunner"
    found = question(shown, mark, type="coderunner", state=state, key="secret", mode=mode)
    said = f'<pre class="pre_syntax_error">{escape(error)}</pre>' * bool(error)
    html = found["html"].replace("<tr><td>Started</td></tr>", f"<tbody>{rows}</tbody>")
    html = html.replace('<div class="rightanswer">', f'{said}<div class="rightanswer">')
    return found | {"html": html, "lastactiontime": finished_at}


def sums(*marks):
    return [question(typed(f"What is {n} + {n}?", "7"), mark) for n, mark in enumerate(marks, 1)]


class Error(Exception):
    pass


@dataclass
class Quiz:
    course: int
    name: str
    is_listable: bool = True
    """On PostgreSQL, one with random questions is not."""
    separate_groups: bool = False
    hides_marks: bool = False
    sittings: dict = field(default_factory=dict)


class Moodle:
    """It has the functions and the capabilities that the manual lists. Tests move its clock."""

    def __init__(self):
        self.address, self.now, self.calls = "", int(time.time()) - 30 * 86_400, []
        self.functions, self.capabilities = (
            blocks("platforms.md", "text")[0].split(),
            manuals_capabilities(),
        )
        self.courses, self.quizzes, self.sittings = {}, {}, {}
        self.enrolled, self.visits = defaultdict(dict), {}
        """By course and user: whether the enrolment is active, and the last visit."""
        self.emails, self.ungrouped, self._ids = {}, set(), count(1)
        self.failing = lambda function, form: None
        """Returns a status with which to fail a request."""

    def account(self, user):
        return f"{user}@{self.address.removeprefix('http://')}"

    def course(self, name, users):
        self.courses[id := next(self._ids) + 1] = name
        self.enrolled[id] = dict.fromkeys(users, True)
        return id

    def quiz(self, course, name, **options):
        self.quizzes[id := next(self._ids)] = Quiz(course, name, **options)
        return id

    def sit(self, quiz, user, questions, **facts):
        id = next(self._ids)
        times = {"timefinish": self.now, "timemodified": self.now}
        facts = (
            {"id": id, "quiz": quiz, "userid": user, "preview": 0, "state": "finished"}
            | times
            | facts
        )
        self.sittings[id], self.quizzes[quiz].sittings[id] = (facts, questions), facts
        self.visits[self.quizzes[quiz].course, user] = self.now
        return id

    def change(self, id, questions, **facts):
        self.sittings[id][0].update({"timemodified": self.now} | facts)
        self.sittings[id] = self.sittings[id][0], questions

    def delete(self, id):
        del self.quizzes[self.sittings.pop(id)[0]["quiz"]].sittings[id]

    def reply(self, form):
        self.calls.append(function := form["wsfunction"])
        try:
            if form["wstoken"] != TOKEN:
                raise Error("invalidtoken")
            if function not in self.functions or not self._may("webservice/rest:use"):
                raise Error("accessexception")
            return getattr(self, function)(form)
        except Error as error:
            return {"exception": "moodle_exception", "errorcode": str(error), "message": "Sorry."}

    def _may(self, capability):
        return capability in self.capabilities

    def _require(self, capability):
        if not self._may(capability):
            raise Error("nopermissions")

    def core_webservice_get_site_info(self, _):
        return {"siteurl": self.address, "functions": [{"name": each} for each in self.functions]}

    def core_course_get_courses_by_field(self, _):
        inside = (
            {"format": "topics", "visible": 1, "groupmode": 0}
            if self._may("moodle/course:view")
            else {}
        )
        found = [
            {"id": id, "shortname": escape(name)} | inside for id, name in self.courses.items()
        ]
        return {"courses": [{"id": 1, "shortname": "school", "format": "site"}, *found]}

    def mod_quiz_get_quizzes_by_courses(self, form):
        asked = {int(value) for name, value in form.items() if name.startswith("courseids[")}
        found = [
            {"id": id, "coursemodule": id + 1000, "course": each.course, "name": escape(each.name)}
            | {
                "groupmode": int(each.separate_groups),
                "groupingid": 0,
                "timeopen": 0,
                "timeclose": 0,
            }
            for id, each in self.quizzes.items()
            if each.course in asked and self._may("mod/quiz:view")
        ]
        return {"quizzes": found, "warnings": []}

    def core_enrol_get_enrolled_users(self, form):
        options = {each["name"]: each["value"] for each in _listed(form, "options")}
        needs = {"withcapability": "moodle/role:review", "onlyactive": "moodle/course:enrolreview"}
        for option in options.keys() & needs.keys():
            self._require(needs[option])
        course, start = int(form["courseid"]), int(options["limitfrom"])
        users = [
            u
            for u, active in self.enrolled[course].items()
            if active or "onlyactive" not in options
        ]
        fields = set(options["userfields"].split(","))
        fields -= set() if self._may("moodle/course:useremail") else {"email"}
        fields -= set() if self._may("moodle/user:viewalldetails") else {"username", "idnumber"}
        found = (
            {
                "id": user,
                "fullname": f"Pupil {user}",
                "email": self.emails.get(user, f"s{user}@school.example"),
                "username": f"s{user}",
                "lastcourseaccess": self.visits.get((course, user), 0),
            }
            for user in users[start : start + int(options["limitnumber"])]
            if self._may("moodle/user:viewdetails")
        )
        return [{name: each[name] for name in fields & each.keys()} for each in found]

    def core_course_check_updates(self, form):
        instances = []
        for module in _listed(form, "tocheck"):
            quiz = self.quizzes[int(module["id"]) - 1000]
            if not quiz.is_listable:
                raise Error("dmlreadexception")
            ids = [
                id
                for id, facts in quiz.sittings.items()
                if facts["timemodified"] > int(module["since"])
                and not (quiz.separate_groups and facts["userid"] in self.ungrouped)
            ]
            if ids and self._may("mod/quiz:viewreports"):
                updates = [{"name": "userattempts", "itemids": ids}]
                instances.append({"id": int(module["id"]), "updates": updates})
        return {"instances": instances, "warnings": []}

    def mod_quiz_get_user_attempts(self, form):
        self._require("mod/quiz:viewreports")
        sittings = self.quizzes[int(form["quizid"])].sittings.values()
        own = [each for each in sittings if each["userid"] == int(form["userid"])]
        return {"attempts": [each for each in own if not each["preview"]]}

    mod_quiz_get_user_quiz_attempts = mod_quiz_get_user_attempts

    def mod_quiz_get_attempt_review(self, form):
        if int(form["attemptid"]) not in self.sittings:
            raise Error("invalidrecord")
        facts, questions = self.sittings[int(form["attemptid"])]
        quiz = self.quizzes[facts["quiz"]]
        if quiz.separate_groups and not self._may("moodle/site:accessallgroups"):
            raise Error("noreviewattempt")
        hidden = (
            {"mark"} if quiz.hides_marks and not self._may("moodle/grade:viewhidden") else set()
        )
        shown = [
            {name: each[name] for name in each.keys() - hidden} | {"slot": slot}
            for slot, each in enumerate(questions, 1)
        ]
        return {"attempt": facts, "questions": shown}


def _listed(form, name):
    items = defaultdict(dict)
    for key, value in form.items():
        if key.startswith(f"{name}["):
            place, _, part = key.removeprefix(f"{name}[").removesuffix("]").partition("][")
            items[place][part] = value
    return items.values()


@contextmanager
def running():
    moodle = Moodle()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            status = moodle.failing(form["wsfunction"], form)
            status = status if self.path == "/webservice/rest/server.php" else 404
            body = b"" if status else json.dumps(moodle.reply(form)).encode()
            self.send_response_only(status or 200)
            self.send_header("Date", formatdate(moodle.now, usegmt=True))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        moodle.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield moodle
        finally:
            server.shutdown()
