"""The one error that the commands turn into exit status 2."""


class Refused(Exception):
    """The command cannot do what was asked. The text names the cause, and the cure if there is one."""
