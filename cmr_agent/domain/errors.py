"""The one kind of error that users see."""


class UserError(Exception):
    """Something a person can put right. The message names the cause and the fix, and is shown as is."""
