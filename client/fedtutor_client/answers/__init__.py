"""Answers that reach a school live, from a platform or through the API.

`intake` checks them, and they are then written to the `journal`. `histories` reads the journal, and
gives each student's answers merged with the school's export.
"""
