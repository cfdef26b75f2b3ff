"""The generated course's exercises: small Java methods, each solved in several ways.

In a solution, `$name` is a variable for which each student picks a name. `«right¦wrong¦...»` marks
a place where a bug may be inserted: the right code comes first, followed by the wrong versions.
"""

from typing import NamedTuple


class ExerciseTemplate(NamedTuple):
    assignment: str
    skills: tuple[str, ...]
    difficulty: float
    signature: str
    solutions: tuple[str, ...]
    """Templates of the method's body, ordered from the most skilled to the least."""


SKILLS = {
    "arithmetic": ("Arithmetic", ()),
    "conditions": ("Conditions", ()),
    "logic": ("Boolean logic", ("conditions",)),
    "loops": ("Loops", ("arithmetic", "conditions")),
    "arrays": ("Arrays", ("loops",)),
    "strings": ("Strings", ("loops",)),
}

_EACH_INDEX = "for (int $i = «0¦1»; $i «<¦<=» xs.length; $i++)"
_EACH_CHAR = "for (int $i = «0¦1»; $i «<¦<=» s.length(); $i++)"

EXERCISES = {
    "lastDigit": ExerciseTemplate(
        "week-1",
        ("arithmetic",),
        -0.6,
        "int lastDigit(int n)",
        (
            "return «Math.abs(n)¦n» «%¦/» «10¦9¦100»;",
            "int $r = n «%¦/» 10; if ($r «<¦>» 0) { $r = «-$r¦0»; } return $r;",
        ),
    ),
    "larger": ExerciseTemplate(
        "week-1",
        ("conditions",),
        -0.9,
        "int larger(int a, int b)",
        (
            "return a «>¦<¦==» b ? «a¦b» : «b¦0»;",
            "if (a «>¦<¦!=» b) { return «a¦b»; } return «b¦a»;",
            "int $r = 0; if (a «>=¦>» b) { $r = a; } else if (a «<¦>» b) { $r = b; } return $r;",
        ),
    ),
    "clamp": ExerciseTemplate(
        "week-1",
        ("conditions",),
        0.2,
        "int clamp(int n, int low, int high)",
        (
            "return Math.«max¦min»(low, Math.«min¦max»(«n¦low», high));",
            "if (n «<¦>» low) { return low; } if (n «>¦<» high) { return «high¦low»; } return n;",
        ),
    ),
    "isLeap": ExerciseTemplate(
        "week-1",
        ("logic", "arithmetic"),
        0.7,
        "boolean isLeap(int y)",
        (
            "return y % 4 == 0 «&&¦||» (y % 100 «!=¦==» 0 «||¦&&» y % 400 == 0);",
            "if (y % «400¦4» == 0) { return true; } else if (y % 100 «==¦!=» 0) { return false; }"
            " else { return y «%¦/» 4 == 0; }",
        ),
    ),
    "inOrder": ExerciseTemplate(
        "week-2",
        ("logic",),
        -0.2,
        "boolean inOrder(int a, int b, int c)",
        (
            "return a «<=¦<» b «&&¦||» «b¦a» <= c;",
            "if (a «<=¦<» b) { if («b¦a» <= c) { return true; } } return «false¦true»;",
        ),
    ),
    "sumTo": ExerciseTemplate(
        "week-2",
        ("loops",),
        -0.5,
        "int sumTo(int n)",
        (
            "int $r = «0¦1»; for (int $i = 1; $i «<=¦<» n; $i++) { $r «+=¦=» $i; } return $r;",
            "int $r = 0; int $i = «1¦2»; while ($i «<=¦<» n) { $r = $r + «$i¦1¦n»; $i = $i + 1; }"
            " return $r;",
        ),
    ),
    "digitSum": ExerciseTemplate(
        "week-2",
        ("loops", "arithmetic"),
        0.4,
        "int digitSum(int n)",
        (
            "int $r = 0; while (n > «0¦10») { $r «+=¦=» n % 10; n «/=¦-=» 10; } return $r;",
            "int $r = «0¦n»; while (n «!=¦==» 0) { int $x = n «%¦/» 10; $r = $r + $x; n = n / 10; }"
            " return $r;",
        ),
    ),
    "isPrime": ExerciseTemplate(
        "week-2",
        ("loops", "logic"),
        0.9,
        "boolean isPrime(int n)",
        (
            "for (int $i = «2¦1»; $i * $i «<=¦<» n; $i++) { if (n % $i == 0) { return false; } }"
            " return «n > 1¦true»;",
            "int $r = 0; for (int $i = «1¦2»; $i «<=¦<» n; $i++) { if (n «%¦/» $i == 0) { $r++; } }"
            " if ($r == 2) { return true; } else { return false; }",
        ),
    ),
    "countEven": ExerciseTemplate(
        "week-3",
        ("arrays",),
        -0.4,
        "int countEven(int[] xs)",
        (
            "int $r = «0¦1»; for (int $x : xs) { if ($x % 2 == «0¦1») { «$r++¦$r += $x»; } }"
            " return $r;",
            f"int $r = 0; {_EACH_INDEX} {{ if («xs[$i]¦$i» % 2 == 0) {{ $r++; }} }} return $r;",
        ),
    ),
    "largest": ExerciseTemplate(
        "week-3",
        ("arrays", "conditions"),
        0.3,
        "int largest(int[] xs)",
        (
            "int $r = «xs[0]¦0»; for (int $x : xs) { $r = Math.«max¦min»(«$r¦0», $x); } return $r;",
            "int $r = «xs[0]¦0»; for (int $i = 0; $i «<¦<=» xs.length; $i++) {"
            " if (xs[$i] «>¦<» $r) { $r = «xs[$i]¦$i»; } } return $r;",
        ),
    ),
    "countSpaces": ExerciseTemplate(
        "week-3",
        ("strings",),
        -0.1,
        "int countSpaces(String s)",
        (
            'return s.length() «-¦+» s.«replace¦replaceFirst»(" ", «""¦"_"»).length();',
            f"int $r = 0; {_EACH_CHAR} {{ if (s.charAt($i) «==¦!=» ' ') {{ $r++; }} }} return $r;",
        ),
    ),
    "reverse": ExerciseTemplate(
        "week-3",
        ("strings", "loops"),
        0.6,
        "String reverse(String s)",
        (
            'String $r = ""; for (int $i = «s.length() - 1¦s.length()»; $i «>=¦>» 0; $i--) {'
            " $r «+=¦=» s.charAt($i); } return $r;",
            f'String $r = «""¦s»; {_EACH_CHAR} {{ $r = «s.charAt($i) + $r¦$r + s.charAt($i)»; }}'
            " return $r;",
        ),
    ),
}
