"""Students' programs: their mistakes, their edits and the compiler's messages."""
