"""`python -m buildkit` is the `buildkit` command."""

from .cli.main import main

if __name__ == "__main__":
    main()
