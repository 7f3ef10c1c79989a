"""Reading a PTX module with one entry point, into basic blocks."""

import re
from dataclasses import dataclass, field

import numpy as np

from simulator import Fault
from simulator.arithmetic import TYPES

COLLECTIVE = ("bar", "barrier", "shfl", "vote", "match")  # each waits for other threads, and so starts a block
_VARIABLE = re.compile(r"\.(shared|global) (?:\.align \d+ )?\.(\w+) ([\w$]+)(?:\[(\d*)\])?(?: = \{(.*)\})?$")


@dataclass
class Instruction:
    text: str
    guard: str | None
    opcode: str  # with its modifiers, but not its types
    types: list
    operands: list  # each a string, or a list of them for a vector


@dataclass(eq=False)
class Block:
    instructions: list = field(default_factory=list)
    guard: str | None = None
    target: str | None = None  # of the jump that ends it; "" for the end of the thread
    following: "Block | None" = None


class Program:
    def __init__(self, text):
        text = re.sub(r"//.*", "", text)
        found = re.search(r"\.entry ([\w$]+)\((.*?)\)(.*?)\{(.*)\}", text, re.DOTALL)
        if not found or ".func" in text or text.count(".entry") > 1:
            raise Fault("a module must have one entry and no other functions")
        self.name, parameters, directives, body = found.groups()
        self.most_threads = int([*re.findall(r"\.maxntid (\d+)", directives), 1024][0])
        self.parameters = {}  # bytes, by name
        for type_, name, count in re.findall(
            r"\.(\w+) (?:\.ptr )?(?:\.align \d+ )?([\w$]+)(?:\[(\d+)\])?\s*(?:,|$)", parameters
        ):
            self.parameters[name] = TYPES[type_].itemsize * int(count or 1)
        self.registers, self.tables = {}, {}
        self.shared, self.shared_bytes = {}, 0  # offsets, by name; the launch adds to the bytes
        for statement in text[: found.start()].split(";")[:-1]:
            self._variable(" ".join(statement.split()))
        self.labels, self.blocks = {}, [Block()]
        for statement in re.findall(r"[^;:]*[;:]", body):
            self._statement(" ".join(statement[:-1].split()).lstrip("{} "), is_label=statement[-1] == ":")
        self.blocks[-1].target = ""
        self.shared = {name: self.shared_bytes if at is None else at for name, at in self.shared.items()}
        self._order()

    def _variable(self, statement):
        if not (found := _VARIABLE.search(statement)):
            raise Fault(f"an unknown declaration: {statement}")
        space, type_, name, count, values = found.groups()
        nbytes = TYPES[type_].itemsize * int(count or 1)
        if space == "global":
            table = np.array([int(value) for value in values.split(",")], object).astype(TYPES[type_]).tobytes()
            self.tables[name] = table.ljust(nbytes, b"\0")
        elif count == "":
            self.shared[name] = None
        else:
            self.shared[name], self.shared_bytes = self.shared_bytes, self.shared_bytes + -(-nbytes // 16) * 16

    def _start_block(self):
        self.blocks[-1].following = block = Block()
        self.blocks.append(block)
        return block

    def _statement(self, statement, is_label):
        if is_label:
            self.labels[statement] = self._start_block()
        elif found := re.match(r"\.reg \.(\w+) ([%\w$]+)(?:<(\d+)>)?$", statement):
            names = [f"{found[2]}{number}" for number in range(int(found[3]))] if found[3] else [found[2]]
            self.registers |= dict.fromkeys(names, TYPES[re.sub("^[fs]", "b", found[1])])
        elif statement.startswith(".") and not statement.startswith(".pragma"):
            self._variable(statement)
        elif not statement.startswith("."):
            self._instruction(statement)

    def _instruction(self, statement):
        guard, word, rest = re.match(r"(?:@(\S+) )?(\S+) ?(.*)", statement).groups()
        parts = word.split(".")
        if word in ("bra", "bra.uni", "ret", "exit"):
            self.blocks[-1].guard, self.blocks[-1].target = guard, rest
            self._start_block()
            return
        if parts[0] in COLLECTIVE:
            self._start_block()
        operands = [
            x[1:-1].replace(" ", "").split(",") if x[0] == "{" else x for x in re.findall(r"\{.*?\}|[^, ]+", rest)
        ]
        opcode = ".".join(part for part in parts if part not in TYPES)
        types = [TYPES[part] for part in parts if part in TYPES]
        self.blocks[-1].instructions.append(Instruction(statement, guard, opcode, types, operands))

    def _order(self):
        """Reverse postorder, so that running the earliest block first brings threads together again after a branch."""

        def successors(block):
            jumps = [self.labels[block.target]] if block.target else []
            return jumps + [block.following] * (block.target is None or block.guard is not None)

        order, seen, stack = [], {self.blocks[0]}, [(self.blocks[0], iter(successors(self.blocks[0])))]
        while stack:
            _, rest = stack[-1]
            if (each := next((each for each in rest if each not in seen), None)) is None:
                order.append(stack.pop()[0])
            else:
                seen.add(each)
                stack.append((each, iter(successors(each))))
        self.blocks = order[::-1]
