"""One module a command, named after it. Each has `command` and `EXAMPLES`, and imports the library lazily."""
