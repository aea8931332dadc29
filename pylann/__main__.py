"""`python -m pylann` is the `pylann` command."""

from pylann.cli import main

if __name__ == "__main__":
    main(prog_name="pylann")
