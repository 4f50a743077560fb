"""Adapters that put foveal into other libraries. Each imports its host when it is imported."""

__all__ = ["HandBackWarning"]


class HandBackWarning(UserWarning):
    """The host library did some work itself, because foveal cannot.

    `warnings.simplefilter("error", HandBackWarning)` turns handing back off.
    """
