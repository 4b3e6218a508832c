"""The `rhkh` command. Nothing here imports torch until a command needs it."""

from rhkh_ext.cli.app import main

__all__ = ["main"]
