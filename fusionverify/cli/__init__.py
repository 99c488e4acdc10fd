"""The command line. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from fusionverify.cli import analyze, audit, check, fuse, fuzz, replay, report, targets
from fusionverify.cli.signals import terminable
from fusionverify.ir.errors import UsageError, located

app = typer.Typer(
    help="Find, prove and explain wrong fusion rewrites in tensor compilers.",
    epilog="Exit status: 0 nothing wrong, 1 a finding, 2 bad usage or input, 3 too little was decided.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"fusionverify {version('fusionverify')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Typer takes the options that come before a command from this function."""


for command in (
    fuzz.fuzz,
    check.check,
    analyze.analyze,
    fuse.fuse,
    audit.audit,
    replay.replay,
    report.report,
    report.accept,
    targets.targets,
):
    app.command()(command)


def main(args: Sequence[str] | None = None) -> int:
    from fusionverify.cli.output import complain

    try:
        with terminable():
            code = app(
                list(sys.argv[1:] if args is None else args) or ["--help"],
                "fusionverify",
                standalone_mode=False,
            )
    except (UsageError, OSError) as error:
        return complain(str(error))
    except RecursionError:
        from fusionverify.ir.limits import too_deep

        return complain(str(too_deep("the input")))
    except MemoryError:
        return complain("out of memory: the input is too large for this machine or its memory cap")
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except SystemExit:  # Typer's answer to a closed pipe is status 1, which here means a finding.
        return 2
    except Exception as error:
        if hasattr(error, "format_message"):
            return complain(error.format_message())
        return complain(f"an error in fusionverify, not in your program: {located(error)}")
    return code if isinstance(code, int) else 0
