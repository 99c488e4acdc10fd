"""One folder for each compiler. Importing this package imports no compiler.

These names are what an adapter outside the package needs; docs/extending.md has an example.
"""

from fusionverify.adapters.protocol import Adapter, Compiler
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import operator

__all__ = ["Adapter", "Assembly", "Compiler", "Unsupported", "operator"]
