"""`python -m layermodel` is the `layermodel` command."""

from layermodel.cli import main

if __name__ == "__main__":
    main()
