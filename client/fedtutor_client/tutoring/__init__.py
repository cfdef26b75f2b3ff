"""What the model says about students, questions and classes. Nothing here knows HTTP."""
