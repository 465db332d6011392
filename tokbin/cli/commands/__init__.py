"""One module a command, named after it, with `EXAMPLES` and a `command` that takes the console first.

`tokbin --help` imports them all, so they reach the library through `tokbin`, which imports it on first use.
"""
