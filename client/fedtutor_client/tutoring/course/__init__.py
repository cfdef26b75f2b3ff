"""The skills and questions that a school teaches, their order, and the school's own lists."""
