"""Random loops over lists, heaps, deques, dicts, sets and strings, judged by the plain function.

``python tests/random_containers.py MINUTES [SEED]``
"""

import collections
import itertools
import linecache
import random
import re
import sys
import time
import warnings

import numpy as np

import stridewise as sw

HEADER = """from bisect import bisect, bisect_left, insort, insort_left
from collections import defaultdict, deque, namedtuple
from heapq import heapify, heappop, heappush, heappushpop, heapreplace
import numpy as np
Pair = namedtuple("Pair", "number size")
"""
# What each container starts as, and what a turn may do with it. ITEM and KEY stand for one form in a whole program.
CONTAINERS = {
    "items": (
        "[]; [ITEM]; [ITEM for i, t in enumerate(x) if t > 0]; sorted(ITEM for i, t in enumerate(x))",
        """items.append(ITEM); items.append(ITEM); items.insert($int, ITEM); if items: last = items.pop();
        if items: last = items.pop(0); if len(items) > 2: last = items.pop(k[i] % 5 - 2); if items[1:]: del items[1];
        items.reverse(); items.sort(); items.sort(reverse=True); items.sort(key=lambda e: RANK % 3);
        insort(items, ITEM); insort_left(items, ITEM); n += bisect(items, ITEM);
        n += bisect_left(items, ITEM, min(i, len(items)));
        n += items.count(ITEM); if last in items: items.remove(last); n += items.index(last);
        n += ITEM in items; if items: last = max(items); if len(items) > 5: items.clear(); last = items[$int];
        if items: last = sorted(items, key=lambda e: RANK, reverse=True)[0]; items[-1:] = [];
        for j, e in enumerate(items):|n += 1|if j == 2 and len(items) < 9: items.append(e);
        for e in reversed(items):|n += RANK|if $test: items.pop(); for e, j in zip(items, k):|last = items.pop()""",
    ),
    "ours": (
        "[]; [ITEM]; [ITEM for i, t in enumerate(x) if t > 0]",
        """ours.append(ITEM); other.append(ITEM); ours, other = other, ours; ours = other; other = ours; other = [];
        ours = [e for e in ours if RANK != 1]; ours = other + [ITEM]; other = [ITEM] + ours[:3]; ours += other[:2];
        ours = ours if $test else other; other = ours[1:]; n += ours is other; n += len(ours) - 2 * len(other);
        if other: last = other.pop(); if ours: ours[0] = ITEM; ours[i % 3 : k[i] % 4] = other[:2]; del ours[: i % 2];
        ours[1:] = ours[:0:-1]; other[k[i] % 3 - 2 :] = [ITEM]; for e in ours[:4]:|other.append(e)|ours = other;
        for e in ours:|n += RANK|ours = [e]; if $test:|fresh = [ITEM]|ours = fresh;
        for j in range(k[i] % 3):|fresh = [ITEM]|if $test: fresh.append(ITEM); if fresh: last = fresh[-1]""",
    ),
    "rows": (
        "[]; [[]]; [[ITEM], []]; [[ITEM] * 2 for _ in range(3)]; [[ITEM for i, t in enumerate(x[:3])] for _ in k]",
        """rows.append([ITEM]); rows.append([]); if rows: rows[$int % len(rows)].append(ITEM);
        rows[-1].append(ITEM); rows[k[i] % 2][i % 2] = ITEM; last = rows[i % 2][-1];
        if rows and rows[0]: last = rows[0].pop(0); if rows: rows[0], rows[-1] = rows[-1], rows[0];
        if rows: rows.append(rows[0]); if rows: rows.append(rows[-1][:4]);
        if rows: rows[$int % len(rows)] = [ITEM, ITEM]; if len(rows) > 3: row = rows.pop(1); rows.reverse();
        rows.insert($int, [ITEM]); if rows: n += rows[0] is rows[-1]; if rows: rows[0].sort();
        if rows: del rows[0][1:]; if rows and len(rows[-1]) < 9: rows[0] += rows[-1];
        if rows: row = rows[$int % len(rows)]; row.append(ITEM); n += len(row); row = [ITEM]; rows.append(row);
        if $test:|row = [ITEM]|rows.append(row)|row.append(ITEM);
        if $test:|twins = ([ITEM],) * 2|rows.append(twins[0])|twins[1].append(ITEM); n += sum(len(r) for r in rows);
        for r in rows[:3]:|r.append(ITEM); for r in rows:|for e in r: n += RANK; if rows: n += ITEM in rows[-1];
        for e in row:|if len(rows[0]) < 9: rows[0].append(e); for a, b in rows:|last = b;
        if rows: heappush(rows[0], ITEM); if rows: rows[-1].insert($int, ITEM); if len(rows) > 6: rows.clear();
        if rows: rows[-1].extend(e for e in row[:2])""",
    ),
    "groups": (
        "defaultdict(list); {}; {KEY: [ITEM]}",
        """groups.setdefault(KEY, []).append(ITEM); groups[KEY].append(ITEM); groups[KEY] = [ITEM];
        n += len(groups[KEY]); for e in groups.get(KEY, []):|n += RANK; groups.get(KEY, []).append(ITEM);
        n += len(groups.pop(KEY, [])); for key, r in groups.items():|if r: last = r.pop();
        if KEY in groups: del groups[KEY]; groups[KEY] = groups.get(KEY, [ITEM]);
        n += max([len(r) for r in groups.values()] + [0])""",
    ),
    "heap": (
        "[]; [ITEM]; [ITEM for i, t in enumerate(x)]",
        """heappush(heap, ITEM); heappush(heap, ITEM); if heap: last = heappop(heap); last = heappushpop(heap, ITEM);
        if heap: last = heapreplace(heap, ITEM); heapify(heap); if heap and heap[0] < ITEM: n += 1;
        while len(heap) > 3: last = heappop(heap); last = heappop(heap)""",
    ),
    "queue": (
        "deque(); deque([ITEM]); deque(maxlen=3); deque([ITEM, ITEM], 2); deque(maxlen=0)",
        """queue.append(ITEM); queue.append(ITEM); if queue: last = queue.popleft(); if queue: last = queue.pop();
        while queue and queue[-1] <= ITEM: queue.pop(); if queue: last = min(queue); n += ITEM in queue;
        if len(queue) > 4: queue.clear(); queue.appendleft(ITEM); if queue: queue[$int % len(queue)] = ITEM;
        for e in queue:|n += RANK; for e in queue:|if $test: queue.append(queue.popleft()); n += len(queue);
        queue.extend([ITEM, ITEM]); last = queue.popleft()""",
    ),
    "table": (
        "{}; dict(); {KEY: ITEM}; {KEY: ITEM for i, t in enumerate(x) if t > 1}",
        """table[KEY] = ITEM; table[KEY] = ITEM; last = table.get(KEY, ITEM); last = table.setdefault(KEY, ITEM);
        if KEY in table: last = table[KEY]; n += KEY not in table; n += len(table); last = table[KEY];
        for e in table.values():|n += RANK; for key, e in table.items():|table[key] = max(e, ITEM);
        for key in table:|if $test: table[KEY] = ITEM; if table: n += table[max(table, key=table.get)] == last;
        if table: last = sorted(table.items())[-1][1]; last = table.pop(KEY, ITEM);
        if KEY in table: del table[KEY]; if KEY in table: last = table.pop(KEY); for key in table:|del table[key];
        n += table.get(KEY) is None""",
    ),
    "counts": (
        "defaultdict(int); defaultdict(float); defaultdict(lambda: 5)",
        """counts[KEY] += 1; counts[KEY] += t; n += counts[KEY] > 1; n += len(counts); n += counts.get(KEY, 0) > 0;
        if counts: n += max(counts.values()) > 2""",
    ),
    "seen": (
        "set(); {KEY}; set([KEY]); {KEY for i, t in enumerate(x) if t < 0}",
        """seen.add(KEY); seen.add(KEY); n += KEY in seen; n += len(seen); if not seen: n += 1; seen.discard(KEY);
        if KEY in seen: seen.remove(KEY); if KEY not in seen:|seen.add(KEY)|n += 1;
        for key in seen:|n = (2 * n + (key == KEY)) % 1000""",
    ),
    "state": (
        "'idle'; 'idle' if x[0] > 0 else 'up'",
        """state = 'up'; state = $word; n += state == 'up'; n += state in ('up', 'down'); n += state < $word;
        n += {'up': 1, 'down': 10, 'idle': 100, '': 0}[state]; if state: n += 1; n += len(state);
        state = {'up': 'down', 'down': 'idle'}.get(state, 'up')""",
    ),
}
FORMS = {
    "int": "i; k[i]; int(k[i]); i % 3; -k[i]; 2; int(k[i]) * 1_000_003 + i; k[i] % 2 == 0",
    "float": "t; t; float(t); t * i; 0.5; (t if t > 0 else 0); -0.0 * t",
    "word": "('up' if t > 0 else 'down'); 'idle'; ('idle', 'up', '')[i % 3]",
    "test": "t > 0; t > -1; i % 3 == 0; k[i] < 4; (k[i], t) < (3, 0.5); (i % 2, k[i]) != (1, 2); k[i] in {1, 2, 5}",
}
# An item, and an int that `e` gives if it is one.
ITEMS = [
    ("$int", "int(e)"),
    ("$float", "(e > 0)"),
    ("($float, $int)", "int(e[1])"),
    ("($int, ($int, $float))", "int(e[1][0])"),
    ("($int, $word)", "(e[1] == 'up')"),
    ("Pair($int, $float)", "int(e.number)"),
    ("$word", "(e > 'e')"),
]
KEYS = "$int", "$int", "($int, $int)", "$float"


class Program:
    def __init__(self, seed):
        self.seed, self._source = seed, random.Random(seed)
        (self._item, self._rank), self._key = self._source.choice(ITEMS), self._source.choice(KEYS)
        names = self._source.sample(list(CONTAINERS), self._source.randint(1, 2))
        names = self._source.choice([["ours"], ["rows"], names, names, names])
        lines = ["i, t, n = 0, x[0], 0", "last = ITEM", *(f"{x} = {self._one_of(CONTAINERS[x][0])}" for x in names)]
        lines += [f"other, fresh = {self._one_of('[]; [ITEM]; ours')}, []"] * ("ours" in names)
        lines += ["row = rows[0] if rows else [ITEM]"] * ("rows" in names)
        lines.append("for i, t in enumerate(x):")
        for name in [*names, *self._source.choices(names, k=self._source.randint(1, 3))]:
            growing = CONTAINERS[name][1].split(";")[0]
            first, *block = self._one_of(CONTAINERS[name][1] if growing in "".join(lines) else growing).split("|")
            indent = "    " * self._source.randint(1, 2)
            lines += [*["    if $test:"] * (len(indent) > 4), indent + first, *(f"{indent}    {x}" for x in block)]
        if names == ["items"] and self._source.random() < 0.3:
            ending = self._one_of("items; items[::-1]; [ITEM, ITEM]"), self._one_of("None; []; items; items[1:]")
            lines += [f"    if k[i] == 5 and $test: return {ending[0]}", f"return {ending[1]}"]
        returned = (self._source.choice([name, name, f"len({name})"]) for name in names)
        returned = [*returned, *[self._one_of("other; len(other); fresh; 0")] * ("ours" in names)]
        returned += [self._one_of("row; len(rows) > 0 and rows[0] is rows[-1]; 0; 0")] * ("rows" in names)
        body = self._expanded("\n    ".join([*lines, f"return n, last, {', '.join(returned)}"]))
        self.text = f"{HEADER}def f(x, k):\n    {body}\n"

    def _one_of(self, forms):
        return self._source.choice(forms.split(";")).strip()

    def _expanded(self, text):
        text = text.replace("ITEM", self._item).replace("RANK", self._rank).replace("KEY", self._key)
        return re.sub(r"\$(\w+)", lambda found: self._one_of(FORMS[found[1]]), text)

    def check(self, backend="cpu"):
        """Returns whether all of it was compiled."""
        name = f"<containers {self.seed}>"
        linecache.cache[name] = len(self.text), None, self.text.splitlines(True), name
        exec(compile(self.text, name, "exec"), scope := {})
        compiled, rng = sw.jit(scope["f"], backend=backend), np.random.default_rng(self.seed)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for size in 9, 150 if backend == "cpu" else 20, 12:
                x, k = rng.integers(-4, 6, size) / 2, rng.integers(0, 4 + size // 2, size)
                is_compiled = not any(each.category is sw.FallbackWarning for each in caught)
                if size == 12 and self._key != "$float":  # a NaN would go in a set by its address
                    x[rng.random(size) < 0.2] = np.nan
                ours, theirs = (_outcome(each, x, k) for each in (compiled, scope["f"]))
                assert ours == theirs, f"seed {self.seed}\n{self.text}{x=}, {k=}\n{ours}\nnot\n{theirs}"
        return is_compiled


def _outcome(function, x, k):
    try:
        text = repr(function(x, k))
    except Exception as error:
        text = repr(error)
    return re.sub("0x[0-9a-f]+", "", text)


if __name__ == "__main__":
    end, counts = time.monotonic() + 60 * float(sys.argv[1]), collections.Counter()
    for seed in itertools.count(int(sys.argv[2]) if sys.argv[2:] else 0):
        try:
            counts["compiled" if Program(seed).check("cpu" if seed % 2 else "reference") else "partly in Python"] += 1
        except AssertionError as error:
            counts["failed"] += 1
            print(error, end="\n\n", flush=True)
        if time.monotonic() > end:
            sys.exit(print(dict(counts)) or counts["failed"] > 0)
