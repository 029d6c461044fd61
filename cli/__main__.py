"""`python -m headway.cli`, which is also how `accelerate launch` starts a command."""

from headway.cli.main import main

if __name__ == "__main__":
    main()
