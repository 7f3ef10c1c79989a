"""StableHLO's portable artifacts: MLIR's bytecode (`container`), holding the versioned VHLO dialect (`vhlo`)."""

from stridewise.frontends.stablehlo.bytecode.container import MAGIC, Cursor
from stridewise.frontends.stablehlo.bytecode.operations import read

__all__ = ["MAGIC", "Cursor", "read"]
