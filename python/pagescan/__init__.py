"""SQL over Parquet, Delta Lake and Iceberg, in this process or on a server.

>>> import pagescan
>>> with pagescan.connect(data_dir="/data") as db:
...     table = db.sql("select * from 'events/' where id = ?", [42]).to_arrow()
"""

from ._connection import Connection, connect
from ._device import DeviceBatch, DeviceColumn
from ._loader import Loader
from ._native import VERSION, Error
from ._result import Result

__all__ = ["Connection", "DeviceBatch", "DeviceColumn", "Error", "Loader", "Result", "connect"]
__version__ = VERSION
