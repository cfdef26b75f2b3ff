"""How each question is doing, and which look faulty."""
