"""Student-level differential privacy. Imported only at a site whose policy asks for it."""
