"""A term as a teacher lives it: one command, and then only the browser.

It uses the real `forget_se` quizzes where the shared data is at hand, and generated ones elsewhere.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.tutoring import holding

FORGET_SE = Path(__file__).parents[3] / "shared" / "data" / "forget_se" / "answers.csv.gz"
CLASS_SIZE = 25
MOST_TABS = 400

pytestmark = pytest.mark.slow


def answers():
    if FORGET_SE.exists():
        frame = pd.read_csv(FORGET_SE, parse_dates=["timestamp"])
        days = frame.groupby("problem_id")["timestamp"].transform("median").dt.floor("D")
        return frame.assign(week=days.rank(method="dense").astype(int))
    rng, skills = np.random.default_rng(0), ["Git", "Design Patterns", "Software Testing"]
    rows = [
        (student, 5 * week + n, skills[n % 3], int(rng.random() < 0.3 + student % 25 / 40), week)
        for student in range(2 * CLASS_SIZE)
        for week in range(1, 12)
        for n in range(5)
        if week < 8 or student != 5
    ]
    return pd.DataFrame(rows, columns=["student_id", "problem_id", "skills", "correct", "week"])


def mark_books(frame, students):
    """By week, a row for each student who sat the quiz, under a made-up name."""
    own = frame[frame["student_id"].isin(students)]
    books = {}
    for week, rows in own.groupby("week"):
        marks = rows.pivot_table("correct", "student_id", "problem_id", aggfunc="first")
        marks.columns = [f"Q{number}" for number in range(1, marks.shape[1] + 1)]
        books[week] = marks.astype("Int64").rename(index="Pupil {}x".format).rename_axis("Name")
    return books


def saved(folder, week, marks):
    folder.mkdir(exist_ok=True)
    marks.to_csv(path := folder / f"week {week}.csv")
    return path


@contextmanager
def fedtutor_open(folder):
    """Yield the link that the command gives to the browser."""
    (browser := folder.parent / "browser.sh").write_text('#!/bin/sh\necho "browser $1"\n')
    browser.chmod(0o700)
    command, environment = [sys.executable, "-m", "fedtutor", "open", "--port", "0"], os.environ
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment | {"BROWSER": str(browser)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield next(line for line in process.stdout if line.startswith("browser ")).split()[1]
        finally:
            process.terminate()


class Teacher:
    """With a pointer, or else with nothing but keys."""

    def __init__(self, page, by_keyboard):
        self.page, self.by_keyboard = page, by_keyboard
        self.axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()

    def reach(self, target):
        """Press Tab until it has the focus."""
        element = target.element_handle()
        is_before = element.evaluate(
            "e => !!(e.compareDocumentPosition(document.activeElement) & 4)"
        )
        for _ in range(MOST_TABS):
            if element.evaluate("e => e === document.activeElement"):
                return
            self.page.keyboard.press("Shift+Tab" if is_before else "Tab")
        raise AssertionError(f"The keyboard does not reach {target}")

    def use(self, target, key="Enter"):
        if self.by_keyboard:
            self.reach(target)
            self.page.keyboard.press(key)
        else:
            target.click()

    def go(self, role, name, within=None):
        """Use a link or a button that leads to a page."""
        with self.page.expect_navigation():
            self.use((within or self.page).get_by_role(role, name=name).first)

    def type(self, label, text):
        field = self.page.get_by_label(label).first
        if self.by_keyboard:
            self.reach(field)
            self.page.keyboard.press("Control+A")
            self.page.keyboard.type(text)
        else:
            field.fill(text)

    def choose(self, *paths):
        with self.page.expect_file_chooser() as asked:
            self.use(self.page.get_by_label("Drop files here"), "Space")
        with self.page.expect_navigation():
            asked.value.set_files(paths)

    def drop(self, path):
        """Only a pointer can drag."""
        if self.by_keyboard:
            return self.choose(path)
        make = """([name, text]) => {
            const dragged = new DataTransfer();
            dragged.items.add(new File([text], name));
            return dragged;
        }"""
        dragged = self.page.evaluate_handle(make, [path.name, path.read_text()])
        with self.page.expect_navigation():
            self.page.dispatch_event("form.drop", "drop", {"dataTransfer": dragged})
        return None

    def sees(self, text):
        """And the page fits the screen, and axe finds nothing in it."""
        expect(self.page.locator("main")).to_contain_text(text)
        width = self.page.viewport_size["width"]
        assert self.page.evaluate("document.documentElement.scrollWidth") == width, self.page.url
        found = self.axe.run(self.page).response["violations"]
        assert not [(each["id"], each["nodes"][0]["html"]) for each in found], self.page.url
        if pictures := os.environ.get("FEDTUTOR_PICTURES"):
            name = f"{width}-{len([*Path(pictures).glob(f'{width}-*')]):02}.png"
            self.page.screenshot(path=Path(pictures) / name, full_page=True)


@pytest.mark.parametrize(("by_keyboard", "width"), [(False, 1280), (True, 360)])
def test_a_term_needs_no_command_after_open(tmp_path, by_keyboard, width):
    frame = answers()
    everyone = sorted(set(frame["student_id"]))
    books, others = (mark_books(frame, everyone[n : n + CLASS_SIZE]) for n in (0, CLASS_SIZE))
    files = {week: saved(tmp_path / "7A", week, marks) for week, marks in books.items()}
    # In weeks 3 and 5, a 2 stands for a question that a student did not reach.
    for week in 3, 5:
        coded = books[week].copy()
        coded.iloc[1, 2] = 2
        saved(tmp_path / "7A", week, coded)
    # Week 4 has the options that were chosen. Its first key says B, and A is right.
    letters = books[4].map(lambda mark: "" if pd.isna(mark) else "A" if mark else "B")
    key = pd.DataFrame([["B", *"AAAA"]], pd.Index(["KEY"], name="Name"), letters.columns)
    saved(tmp_path / "7A", 4, pd.concat([key, letters]))
    (empty := tmp_path / "empty").mkdir()

    with (
        fedtutor_open(empty) as link,
        opened(link, viewport={"width": width, "height": 800}) as page,
    ):
        teacher = Teacher(page, by_keyboard)
        teacher.sees("Add your first file")
        teacher.type("Class", "7A")
        teacher.choose(files[1], files[2])
        teacher.sees(f"{len(books[1])} students, {books[1].shape[1]} questions")
        teacher.go("button", "Add all 2")
        teacher.sees("Who is working")

        teacher.go("link", "Add files")
        teacher.drop(files[3])
        teacher.sees("Which is true?")
        teacher.go("button", "It means no answer")
        teacher.go("button", "Add week 3.csv")
        teacher.go("link", "Add files")
        teacher.choose(files[4], files[5])
        teacher.sees("As last time, of “2”: it means no answer")
        teacher.go("button", "Add all 2")

        pupil = page.locator("#attention a, #working a").first.inner_text()
        teacher.go("link", pupil)
        teacher.type("A new note", "Talked about revision")
        teacher.go("button", "Keep the note")
        teacher.sees("No answers since then")
        pupils_page = page.url.partition("&done")[0]

        teacher.go("link", "Skills")
        teacher.go("link", "Open week 4/Q. 1")
        right = books[4]["Q1"].mean()
        teacher.sees(re.compile(rf"Marked right\s+\d+\s+\({1 - right:.0%}"))
        if not page.get_by_label("The right answer").is_visible():
            teacher.use(page.get_by_text("Change this question"))
        teacher.type("The right answer", "A")
        teacher.go("button", "Correct the key")
        teacher.sees(re.compile(rf"Marked right\s+\d+\s+\({right:.0%}"))

        teacher.go("link", "Add files")
        teacher.choose(*(files[week] for week in files if week > 5), files[4])
        teacher.sees("It replaces")
        teacher.go("button", "Add all")
        teacher.sees(f"week 11 – {len(books[11])} of {CLASS_SIZE} have done it")  # noqa: RUF001

        teacher.go("link", "Skills")
        asked = frame.drop_duplicates("problem_id").sort_values("problem_id")
        asked["number"] = asked.groupby("week").cumcount() + 1
        for skill in asked["skills"].value_counts().index[:3]:
            own = asked[asked["skills"] == skill]
            for week, number in zip(own["week"], own["number"], strict=True):
                teacher.use(
                    page.get_by_role("checkbox", name=f"week {week}/Q. {number}", exact=True),
                    "Space",
                )
            teacher.type("Skills, with", skill)
            teacher.go("button", "Tag the ticked")
            teacher.sees(f"Tagged {len(own)} questions with {skill}")
        teacher.type("Find a question", "week 11/")
        expect(page.locator("tbody tr:visible")).to_have_count(5)
        teacher.use(page.get_by_role("button", name="Tick all shown"))
        teacher.go("button", "Leave out the ticked")
        teacher.sees("Left out 5 questions")
        teacher.go("link", "Changes")
        teacher.go("button", "Undo: Left out 5")
        teacher.sees("Undone: Left out 5 questions")
        teacher.go("link", "Class list")
        teacher.sees("25 students")
        page.goto(pupils_page)
        later = sum(
            books[week].loc[pupil].count()
            for week in books
            if week > 5 and pupil in books[week].index
        )
        teacher.sees(
            re.compile(rf"Since then: \d+% in {later} answers") if later else "No answers since"
        )
        page.goto(link)
        teacher.sees("Who needs attention")
        questions = page.request.get(link.replace("?", "v1/questions?")).json()["questions"]
        assert len(questions) == frame["problem_id"].nunique()
        assert next(q for q in questions if q["problem"] == "week 4/Q. 1")[
            "right"
        ] == pytest.approx(right)

        teacher.go("link", re.compile("^School$"))
        teacher.type("Teacher's name", "A colleague")
        teacher.type("New classes", "7B")
        teacher.go("button", "Make a link")
        teacher.sees("It is shown only now")
        their_link = page.get_by_label("The link for A colleague").input_value()
        with page.context.browser.new_context(viewport=page.viewport_size) as context:
            colleague = Teacher(context.new_page(), by_keyboard)
            colleague.page.goto(their_link)
            colleague.choose(saved(tmp_path / "7B", 1, others[1]))
            colleague.go("button", "Add week 1.csv")
            colleague.sees(f"{len(others[1])} students")
            assert pupil not in colleague.page.content()
            assert colleague.page.goto(pupils_page).status == 404

        teacher.type("Name or id", pupil)
        teacher.go("button", "Find")
        with page.expect_download() as download:
            teacher.use(page.get_by_role("button", name=f"Export {pupil}"))
        held = json.loads(Path(download.value.path()).read_text())
        assert [note["text"] for note in held["notes"]] == ["Talked about revision"]
        teacher.use(page.get_by_text(f"Erase {pupil}"))
        teacher.use(page.get_by_role("checkbox", name="Their answers"), "Space")
        teacher.sees("go for good")
        teacher.go("button", f"Erase for good: {pupil}")
        teacher.sees("The student was erased")
        page.goto(link.replace("?", "class?class=7A&"))
        teacher.sees(f"{CLASS_SIZE - 1} students")
        assert not holding(empty, pupil, "Talked about")
