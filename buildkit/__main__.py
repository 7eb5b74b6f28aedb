"""`python -m buildkit` is the `buildkit` command."""

from .cli import main

if __name__ == "__main__":
    main()
