"""tokbin doctor"""

import tokbin
from tokbin.cli.console import Console
from tokbin.errors import Code, Issue
from tokbin.install_hints import kernel_fix

EXAMPLES = ("tokbin doctor",)


def command(console: Console) -> None:
    """Say what this installation can do, and how to add the rest."""
    report = tokbin.doctor()
    lines = [
        f"tokbin {report.version}, Python {report.python}, {report.platform}, {report.cpus} CPU(s)",
        f"kernel: {report.kernel or 'not built'}",
        *(f"{name}: {version or 'not installed'}" for name, version in report.packages.items()),
        *(f"for [{extra}]: {command}" for extra, command in report.missing_extras.items()),
    ]
    console.finish(report, lines)
    if report.kernel is None and "build" not in report.missing_extras:
        message = f"without the kernel, building is up to 100 times slower: {kernel_fix()}"
        console.observe(Issue(Code.NO_KERNEL, "warning", message))
    console.check_strict()
