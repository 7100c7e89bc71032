"""The entry point of `python -m meercall`."""

from meercall.cli import main

if __name__ == "__main__":
    main()
