"""Checks that upstream's test files give the same verdicts from their portable artifacts as from their text.

    python tools/artifacts.py write stablehlo/testdata OUT    # needs JAX, and not stridewise
    python tools/artifacts.py compare OUT [BACKEND]           # needs stridewise, and blocks JAX

`write` serializes each module for StableHLO 1.0.0 and for the newest version that JAX has, where it can.
"""

import re
import sys
from collections import Counter
from pathlib import Path

# An artifact can hold a check only as a custom call.
CHECK = re.compile(r"(?<![@\"])check\.(expect_(?:almost_)?eq)_const (%[\w#]+), (dense<[^>]*>) : (tensor<.*>)")


def as_call(check):
    (name, got, value, of), want = check.groups(), f"%want{check.start()}"
    call = f"stablehlo.custom_call @check.{name}({got}, {want}) : ({of}, {of}) -> ()"
    return f"{want} = stablehlo.constant {value} : {of}\n{call}"


def write(source, out):
    from jax._src.lib import _jax
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    def serialized(text, version):
        if "chlo." not in text:  # only this way knows quantized types
            return stablehlo.serialize_portable_artifact_str(text, version)
        with mlir.make_ir_context():  # and only this one expands CHLO, as `jax.export` does
            return _jax.mlir.serialize_portable_artifact(ir.Module.parse(text), version, False)

    for path in sorted(source.rglob("*.mlir")):
        whole = path.read_text()
        for number, text in enumerate(CHECK.sub(as_call, whole).split("// -----")):
            if "@check." not in text or "RUN-DISABLED" in whole:
                continue
            folder = out / f"{'.'.join(path.relative_to(source).with_suffix('').parts)}.{number}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "text.mlir").write_text(text)
            for version in ("1.0.0", stablehlo.get_current_version()):
                try:
                    (folder / f"{version}.mlirbc").write_bytes(serialized(text, version))
                except Exception as error:  # JAX has several kinds
                    print(f"{folder.name}: not for {version}: {str(error)[:60]!r}")


def compare(out, backend="cpu"):
    sys.modules.update(jax=None, jaxlib=None)
    from stridewise.cli.check.files import outcome

    counts = Counter()
    for folder in sorted(out.iterdir()):
        want = outcome(folder / "text.mlir", backend)
        for path in sorted(folder.glob("*.mlirbc")):
            got = outcome(path, backend)
            counts[path.stem, "same" if got[0] == want[0] else "different", got[0]] += 1
            if got[0] != want[0]:
                print(f"{folder.name}: the text {want[0]}, and {path.name} {got[0]}. {got[1] or want[1]}", flush=True)
    for key, count in sorted(counts.items()):
        print(count, *key)
    return any(likeness == "different" for _, likeness, _ in counts)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", source, out]:
            write(Path(source), Path(out))
        case ["compare", out, *backend]:
            sys.exit(compare(Path(out), *backend))
        case _:
            sys.exit(__doc__)
