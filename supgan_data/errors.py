class UserError(Exception):
    """A fault that the user can mend. The message names the place, the cause and the way out."""
