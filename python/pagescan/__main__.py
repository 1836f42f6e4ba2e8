"""The `pagescan` command, which runs the same library as the module."""

import sys
from typing import NoReturn

from . import _native
from ._libraries import find_nvrtc


def main() -> NoReturn:
    find_nvrtc()
    _native.main(["pagescan", *sys.argv[1:]])


if __name__ == "__main__":
    main()
