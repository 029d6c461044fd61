"""The `headway` command line.

`main` chooses the command, and `commands/` holds one file for each. The other modules declare the flags that several
commands share, and turn their values into the library's settings.

This package may import every other one, but only inside functions. That way `--help` and a mistyped flag answer at
once, and a command waits only for what it uses.
"""
