"""What an exercise practises, from the constructs that its working programs use."""

from collections.abc import Sequence

import numpy as np

from fedtutor_client.code.labels import label_id
from fedtutor_client.code.programs import Forest, ParsedPrograms
from fedtutor_common.protocol.arrays import Array

SIMPLEST, LOOPS, NESTED_LOOPS = "Expressions", "Loops", "Nested loops"
CONSTRUCTS = {
    "Conditions": "if_statement switch_statement switch_expression ternary_expression",
    "Boolean logic": "&& || and or",
    "Remainders": "%",
    LOOPS: "for_statement enhanced_for_statement while_statement do_statement for_in_clause",
    "Strings": """charAt substring indexOf startsWith endsWith strlen strcmp strcpy strcat getchar
        fgets split strip join lower upper""",
    "Arrays and lists": "array_access array_creation_expression subscript_expression list append",
    NESTED_LOOPS: "",
    "Dictionaries": "dictionary dictionary_comprehension dict put",
    "Exceptions": "try_statement",
    "Structures and classes": "struct_specifier class_definition constructor_declaration",
    "Dynamic memory": "malloc calloc realloc",
}
"""For each construct, the syntax tree labels that show it. The order is that of a usual first
programming course."""
MAX_CONSTRUCTS_PER_EXERCISE = 2


def constructs(programs: ParsedPrograms, exercise: Array) -> dict[int, Sequence[str]]:
    """Return, for each exercise, the most advanced constructs that over half of its programs use.

    Args:
        programs: Working programs. An exercise is left out if none of its programs could be parsed.
        exercise: [programs] the number of the exercise that each program solves.
    """
    uses, found = np.concatenate([_uses(forest) for forest in programs.forests()]), {}
    for number in np.unique(exercise[programs.parsed]).tolist():
        shares = uses[programs.parsed & (exercise == number)].mean(0)
        usual = [name for name, share in zip(CONSTRUCTS, shares, strict=True) if share > 0.5]
        found[number] = usual[-MAX_CONSTRUCTS_PER_EXERCISE:] or [SIMPLEST]
    return dict(found)


def _uses(forest: Forest) -> Array:
    """Return [programs, constructs] whether each program uses each construct."""
    shows = {
        name: np.isin(forest.label, [*map(label_id, labels.split())])
        for name, labels in CONSTRUCTS.items()
    }
    loops = above = np.flatnonzero(shows[LOOPS])
    while len(loops):
        above = forest.parent[above]
        loops, above = loops[above >= 0], above[above >= 0]
        shows[NESTED_LOOPS][loops[shows[LOOPS][above]]] = True
    counts = [np.bincount(forest.program[own], minlength=forest.programs) for own in shows.values()]
    return np.column_stack(counts) > 0
