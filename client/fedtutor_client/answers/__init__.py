"""Live answers. Sources check them (`intake`) and write them to the `journal`. Readers follow it
(`histories`), and see each student's answers merged with the export."""
