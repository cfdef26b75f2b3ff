"""A school that has only its teachers' files, driven over HTTP as its pages would."""

import html
import re
from contextlib import closing, contextmanager

import httpx

from fedtutor_client.folder import SiteHome
from fedtutor_client.web import service
from fedtutor_client.web.tokens import Tokens
from tests.support.serving import bearer


def book(*rows, header="Name,Q1,Q2,Q3"):
    return "\n".join([header, *rows, ""]).encode()


def text_of(reply):
    """What a page says."""
    main = reply.text.partition("<main")[2].partition(">")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main)).split())


class Person:
    """Somebody with a link."""

    def __init__(self, client, token, folder):
        self.client, self.headers, self.folder = client, bearer(token), folder

    def request(self, method, path, room=None, query=None, **more):
        query = ({} if room is None else {"class": room}) | (query or {})
        return self.client.request(method, path, params=query, headers=self.headers, **more)

    def get(self, path, room=None, **query):
        return self.request("GET", path, room, query)

    def put(self, name, content, room=None, **query):
        return self.request("PUT", f"v1/files/{name}", room, query, content=content)

    def send(self, name, content, room=None):
        """Drop a file on the page, and return the id of its preview."""
        before = self.waiting()
        self.request("POST", "upload", room, {"file": name}, content=content).raise_for_status()
        return next(iter(self.waiting() - before), None)

    def waiting(self):
        return set(re.findall(r'id="file-(\w+)"', self.get("files").text))

    def on_file(self, id, action, room="", **fields):
        data = {"id": id, "action": action, "class": room} | fields
        return self.request("POST", "files", data=data)

    def edit(self, room, action, **fields):
        return self.request("POST", "edit", room, data={"action": action} | fields)

    def on_school(self, action, **fields):
        return self.request("POST", "school", data={"action": action} | fields)

    def colleague(self, name, *classes, edits=True):
        with closing(Tokens(self.folder)) as tokens:
            return Person(self.client, tokens.issue(name, classes, edits=edits), self.folder)

    def keys(self, room):
        """What the forms call each student of the class, by name."""
        page = self.get("class-list", room).text
        pairs = re.findall(r'name="student" value="(\w+)"> <span>(.*?)</span>', page)
        return {html.unescape(name): key for key, name in pairs}

    def students(self, room=None):
        items = self.get("v1/students", room, limit=1000).json()["items"]
        return {each["name"] or each["student"]: each["student"] for each in items}

    def marks(self, room):
        """By name, each answer's outcome as 0 or 1."""

        def outcomes(id):
            items = self.get(f"v1/students/{id}/answers", limit=1000).json()["items"]
            return "".join(f"{each['correct']:d}" for each in items)

        return {name: outcomes(id) for name, id in self.students(room).items()}

    def questions(self, room):
        found = self.get("v1/questions", room).json()["questions"]
        return {each["problem"]: each for each in found}

    def files(self):
        return [(each["name"], each["state"]) for each in self.get("v1/files").json()["items"]]

    def erase(self, text):
        key = re.search(r'name="student" value="(\w+)"', self.on_school("find", text=text).text)[1]
        return self.on_school("erase", student=key, sure="yes")


def done(reply):
    """The id of the edit that a form has made."""
    assert reply.status_code == 200, text_of(reply)
    return reply.url.params["done"]


@contextmanager
def opened_school(folder, **options):
    """Whoever has the school's link."""
    SiteHome.open_or_create(folder)
    with (
        service.serving(folder, **options) as link,
        httpx.Client(
            base_url=link.partition("?")[0], trust_env=False, timeout=120, follow_redirects=True
        ) as client,
    ):
        yield Person(client, service.admin_token(folder), folder)
