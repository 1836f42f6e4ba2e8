"""The `pagescan` command, which runs the same library as the module."""

import os
import signal
import sys
from typing import NoReturn

from . import _native
from ._libraries import find_nvrtc


def main() -> NoReturn:
    # Python's own handler would never get to run.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A file that is opened later must not take the place of a standard stream that is closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    find_nvrtc()
    _native.main(["pagescan", *sys.argv[1:]])


if __name__ == "__main__":
    main()
