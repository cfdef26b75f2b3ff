"""The journal's schema, as the SQL that upgrades each version to the next."""

from fedtutor_common.runtime.files import Migration

_ANSWER = """
    student TEXT NOT NULL, correct INTEGER NOT NULL, problem TEXT, skills TEXT,
    answer TEXT NOT NULL, time REAL NOT NULL, score REAL, assignment TEXT, class TEXT,
    code TEXT, compiled INTEGER, error TEXT, exported_until REAL NOT NULL,
    exported_then INTEGER NOT NULL, follows INTEGER NOT NULL, UNIQUE (student, answer)"""
_USE = """
    student TEXT NOT NULL, resource TEXT NOT NULL, after INTEGER NOT NULL,
    UNIQUE (student, resource)"""
_NUMBER = "number INTEGER PRIMARY KEY AUTOINCREMENT"
"""A number is never used again, so a reader needs to remember only the last that it has seen."""


def _numbered(table: str, columns: str) -> list[str]:
    return [
        f"ALTER TABLE {table} RENAME TO unnumbered",
        f"CREATE TABLE {table} ({_NUMBER}, {columns})",
        f"INSERT INTO {table} SELECT rowid, * FROM unnumbered",
        "DROP TABLE unnumbered",
    ]


MIGRATIONS: list[Migration] = [
    [
        f"CREATE TABLE answers ({_ANSWER})",
        f"CREATE TABLE uses ({_USE})",
        "CREATE TABLE erased (digest BLOB PRIMARY KEY)",
        "CREATE TABLE salt AS SELECT randomblob(32) AS salt",
    ],
    [
        *_numbered("answers", _ANSWER),
        *_numbered("uses", _USE),
        *_numbered("erased", "digest BLOB NOT NULL UNIQUE"),
        f"""CREATE TABLE revisions ({_NUMBER}, student TEXT NOT NULL, answer TEXT NOT NULL,
            correct INTEGER, score REAL, UNIQUE (student, answer))""",
        "CREATE TABLE erased_names (digest BLOB PRIMARY KEY) WITHOUT ROWID",
        "CREATE TABLE cleaned (place TEXT PRIMARY KEY, erasures INTEGER NOT NULL)",
    ],
    [
        f"""CREATE TABLE labels ({_NUMBER}, student TEXT NOT NULL, problem TEXT NOT NULL,
            text TEXT NOT NULL, UNIQUE (student, problem))""",
        "CREATE TABLE statements (answer TEXT PRIMARY KEY, student TEXT NOT NULL) WITHOUT ROWID",
        "CREATE TABLE voided (answer TEXT PRIMARY KEY) WITHOUT ROWID",
        "CREATE TABLE cursors (source TEXT PRIMARY KEY, cursor TEXT NOT NULL)",
    ],
    [
        "ALTER TABLE answers ADD COLUMN response TEXT",
        "ALTER TABLE answers ADD COLUMN key TEXT",
        "CREATE INDEX answers_by_time ON answers (student, time)",
        "ALTER TABLE revisions ADD COLUMN row TEXT",
        "ALTER TABLE statements RENAME COLUMN answer TO id",
        "ALTER TABLE statements ADD COLUMN answer TEXT",
        "ALTER TABLE statements ADD COLUMN has_own_id INTEGER NOT NULL DEFAULT 1",
        "UPDATE statements SET answer = id",
        "CREATE INDEX statements_without_a_mark ON statements (student) WHERE answer IS NULL",
        # From this version on, a statement's score decides whether it is correct. Stored answers
        # are updated so that a retry still matches them.
        """UPDATE answers SET correct = (score = 1)
            WHERE score NOT NULL AND answer IN (SELECT id FROM statements)""",
        # A stored wording came with the problem's first answer, so assign it to that student.
        """INSERT INTO labels (student, problem, text) SELECT first.student, problem, text
            FROM labels JOIN (SELECT student, problem, min(number) FROM answers GROUP BY problem)
            AS first USING (problem) WHERE labels.student = '' AND text != ''""",
        "UPDATE labels SET text = '' WHERE student = ''",
        f"""CREATE TABLE rosters ({_NUMBER}, student TEXT NOT NULL, source TEXT NOT NULL,
            field TEXT NOT NULL, value TEXT NOT NULL, UNIQUE (student, source, field, value))""",
        """CREATE TABLE sittings (source TEXT NOT NULL, id INTEGER NOT NULL, quiz INTEGER NOT NULL,
            state TEXT NOT NULL, student TEXT NOT NULL, modified INTEGER NOT NULL,
            marks TEXT NOT NULL, unmarked INTEGER NOT NULL, PRIMARY KEY (source, id))""",
        "CREATE INDEX sittings_by_quiz ON sittings (source, quiz, state)",
        "CREATE INDEX sittings_without_a_mark ON sittings (student) WHERE unmarked > 0",
    ],
    ["ALTER TABLE revisions ADD COLUMN key TEXT"],
]
