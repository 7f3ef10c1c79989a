"""`stridewise explain`: say what a layout is, and what each library calls it."""

import argparse
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from stridewise.cli.explain import model_files, paste
from stridewise.cli.explain.broadcast import explain_broadcast
from stridewise.cli.explain.pasted import Pasted
from stridewise.cli.explain.report import Report, explain_layout
from stridewise.cli.explain.terminal import INDENT, to_lines
from stridewise.errors import Error
from stridewise.layout.svg import to_svg


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="stridewise explain",
        description="Say if a layout is legal, how it arises, what each library calls it and which views are free.",
        epilog=f"forms of LAYOUT:\n{paste.FORMS}\n\nexit status: 0, 1 for an illegal layout, 2 for bad input",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "layout", nargs="*", metavar="LAYOUT", help="text; a text, .npy, .gguf or .safetensors file; or - for stdin"
    )
    parser.add_argument("--json", action="store_true", help="print the facts as JSON")
    parser.add_argument("--svg", metavar="FILE", type=Path, help="write the picture to FILE")
    parser.add_argument("--arg", metavar="NAME", help="which tensor of a model's file or a oneDNN verbose line")
    options = parser.parse_intermixed_args(argv)
    if not options.layout and sys.stdin.isatty():
        parser.error(f"give a layout, in one of these forms:\n{paste.FORMS}")

    source = " ".join(options.layout) or "-"
    match _read(source, options.arg):
        case model_files.Model() as model:
            report = model_files.explain_model(source, model)
        case paste.Broadcast() as broadcast:
            report = explain_broadcast(broadcast)
        case pasted:
            report = explain_layout(pasted)
    if options.svg and report.picture:
        try:
            options.svg.write_text(to_svg(report.picture), encoding="utf-8")
        except OSError as error:
            raise Error(f"can't write {str(options.svg)!r}: {error.strerror}") from None
    if options.json:
        print(json.dumps(report.facts))
    else:
        console = Console(soft_wrap=True)
        for line in _lines(report, min(console.width, 120) if console.is_terminal else 120):
            console.print(line if console.is_terminal else Text(line.plain.rstrip()))
    return 0 if report.facts["legal"] else 1


def _read(source: str, argument: str | None) -> Pasted | paste.Broadcast | model_files.Model:
    if source == "-":
        return paste.read(sys.stdin.buffer, argument)
    if not os.path.exists(source) and not re.fullmatch(r"[^=\n]*\.(npy|gguf|safetensors)|[^\s=]*/[^\s=]*", source):
        return paste.parse(source, argument)
    try:
        with open(source, "rb") as file:
            if model := model_files.read(source, file.peek(16)):
                return model.pick(argument) if argument else model
            return paste.read(file, argument)
    except OSError as error:
        raise Error(f"can't read {source!r}: {error.strerror}") from None


def _lines(report: Report, width: int) -> Iterator[Text]:
    yield Text(report.title, "bold")
    yield Text(report.verdict, "green" if report.facts["legal"] else "red")
    for heading, lines in report.sections.items():
        if heading and lines:
            yield from (Text(), Text(heading, "bold"))
        indent = INDENT if heading else ""
        hanging = indent + " " * (9 if "library" in heading else 2)
        for line in lines:
            yield from map(
                Text, textwrap.wrap(indent + line, max(width, 40), subsequent_indent=hanging, break_long_words=False)
            )
    if report.picture:
        yield Text()
        yield from to_lines(report.picture, width)
