"""`python -m rhkh_ext` is the `rhkh` command."""

from rhkh_ext.cli import main

if __name__ == "__main__":
    main()
