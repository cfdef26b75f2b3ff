"""A class: who is in it, who is working, who needs attention, and the next lesson."""
