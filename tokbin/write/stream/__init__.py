"""Writing a source from documents that a program makes."""
