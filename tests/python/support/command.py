"""Runs the `foveal` command in this process."""

from foveal._cli import main


def status_of(line):
    try:
        return main(line.split())
    except SystemExit as stop:  # As argparse reports a mistake.
        return stop.code
