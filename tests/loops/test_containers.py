"""Lists, heaps, deques, dicts, sets and strings that compiled loops change."""

import bisect
import heapq
import itertools
import math
from collections import defaultdict, deque, namedtuple

import numpy as np
import pytest
from judge import judge
from random_containers import Program

import stridewise as sw

STEPS = (0, 1), (1, 0), (0, -1), (-1, 0)


def dijkstra(cost):
    distance = np.full(cost.shape, np.inf)
    distance[0, 0] = 0
    heap = [(0.0, 0, 0)]
    while heap:
        far, i, j = heapq.heappop(heap)
        if far > distance[i, j]:
            continue
        for di, dj in STEPS:
            a, b = i + di, j + dj
            if 0 <= a < cost.shape[0] and 0 <= b < cost.shape[1] and far + cost[a, b] < distance[a, b]:
                distance[a, b] = far + cost[a, b]
                heapq.heappush(heap, (distance[a, b], a, b))
    return distance


def a_star(cost):
    rows, columns = cost.shape
    start, goal = (0, 0), (rows - 1, columns - 1)
    heap, best, parent = [(0, start)], {start: 0}, {}
    while heap:
        _, here = heapq.heappop(heap)
        if here == goal:
            path = [here]
            while here in parent:
                here = parent[here]
                path.append(here)
            return path[::-1]
        for di, dj in STEPS:
            there = here[0] + di, here[1] + dj
            if not (0 <= there[0] < rows and 0 <= there[1] < columns) or cost[there] > 7:
                continue
            if best[here] + 1 < best.get(there, math.inf):
                best[there], parent[there] = best[here] + 1, here
                heapq.heappush(heap, (best[there] + rows - there[0] + columns - there[1], there))
    return None


def flood_fill(cost):
    seen, queue = {(0, 0)}, deque([(0, 0)])
    while queue:
        i, j = queue.popleft()
        for di, dj in STEPS:
            a, b = i + di, j + dj
            if 0 <= a < cost.shape[0] and 0 <= b < cost.shape[1] and cost[a, b] < 7 and (a, b) not in seen:
                seen.add((a, b))
                queue.append((a, b))
    return len(seen)


def counting(cost):
    counts, totals = {}, defaultdict(float)
    for i, t in enumerate(cost.ravel()):
        counts[int(t)] = counts.get(int(t), 0) + 1
        totals[i % 3, int(t)] += t
    return list(counts.items()), list(totals.items()), max(counts, key=counts.get)


def evicting(cost):
    live, misses = {}, 0
    for i, t in enumerate(cost.ravel()):
        if int(t) in live:
            del live[int(t)]
        else:
            misses += 1
        live[int(t) + i % 2] = i
    return misses, list(live.items())


def running_median(cost):
    window, recent, medians = [], deque(), []
    for t in cost.ravel():
        bisect.insort(window, t)
        recent.append(t)
        if len(recent) > 5:
            del window[bisect.bisect_left(window, recent.popleft())]
        medians.append(window[len(window) // 2])
    return np.array(medians)


def ranking(cost):
    edges = [(cost[i, 0] + cost[j, 0], i, j) for i, j in itertools.combinations(range(len(cost)), 2)]
    edges.sort(key=lambda edge: int(edge[0]), reverse=True)  # ties keep their order
    return edges


def state_machine(cost):
    state, trades = "flat", 0
    for t in cost.ravel():
        if state == "flat" and t > 6:
            state = "long"
        elif state != "flat" and t < 3:
            state, trades = "flat", trades + 1
    return state, trades


def by_levels(cost):
    depth, frontier, level = np.full(cost.shape, -1), [(0, 0)], 0
    while frontier:
        following = []
        for i, j in frontier:
            if 0 <= i < cost.shape[0] and 0 <= j < cost.shape[1] and depth[i, j] < 0 and cost[i, j] < 8:
                depth[i, j] = level
                following += [(i + 1, j), (i, j + 1)]
        frontier, level = following, level + 1
    return depth


def edit_distance(cost):
    above = list(range(cost.shape[1] + 1))
    for i, a in enumerate(cost[:, 0], 1):
        row = [i]
        for j, b in enumerate(cost[0], 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (int(a) != int(b))))
        above = row
    return above


def splicing(cost):
    tour = list(range(len(cost)))
    for a, b in cost[:, :2]:
        i, j = int(min(a, b)), int(max(a, b))
        tour[i:j] = tour[i:j][::-1]
        tour[j : j + 1] = [i] + tour[:2]  # noqa: RUF005
        del tour[:1]
    return tour


SEARCHES = dijkstra, a_star, flood_fill, by_levels


@pytest.mark.parametrize(
    "function", [*SEARCHES, counting, evicting, running_median, ranking, state_machine, edit_distance, splicing]
)
def test_algorithms_compile_once(function):
    compiled, rng = sw.jit(function, strict=True), np.random.default_rng(3)
    for shape in (12, 13), (40, 31), (14, 11):
        judge(function, rng.random(shape) * 9, compiled=compiled)


def test_a_search_returns_its_path_or_none():
    compiled, cost = sw.jit(a_star, strict=True), np.ones((12, 13))
    assert compiled(cost) == a_star(cost) != None  # noqa: E711
    cost[5] = 9
    assert compiled(cost) is None


def grows_under_enumerate(x):
    work = [t for t in x if t > 0]
    for i, t in enumerate(work):
        if t > 1:
            work.append(t - 1 - i % 2)
    return work


def grows_under_zip(x):
    work, total = [t for t in x if t > 3], 0
    for a, b in zip(work, x):
        total += a * b
        work.append(b)
    return total


def shrinks_under_reversed(x):
    work, total = [t for t in x if t > 0], 0
    for t in reversed(work):
        total += t
        if t > 2:
            work.pop()
            work.pop()
    return total, work


def finds_a_nan_by_identity(x):
    kept, found = [], 0
    for t in x:
        kept.append(t)
        found += t in kept
    return found


def one_key_in_a_comprehension(x):
    return list({0: t for t in x if t > 2 and t < 4}.items()), len({1 for t in x if t > 9})  # noqa: B035


def extends_in_place(x):
    alias = kept = [0.5]
    kept += [t for t in x if t > 0]
    return alias


def two_names_on_one_path(x):
    kept, other = [t for t in x if t > 0], [t for t in x if t < 0]
    chosen = kept if x[0] > 0 else other
    chosen.append(9.0)
    return len(kept), len(other), chosen is kept


@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        *(grows_under_enumerate, grows_under_zip, shrinks_under_reversed, extends_in_place),
        *(finds_a_nan_by_identity, one_key_in_a_comprehension, two_names_on_one_path),
    ],
)
def test_a_container_is_read_as_python_reads_it(function):
    x = np.tile([0.5, -1.25, 3, np.nan, 2.5, 1, -2, 4.5], 20)
    judge(function, x, compiled=sw.jit(function))


def test_a_missing_key_raises_as_in_python():
    def look_up(keys):
        table = {}
        for i, key in enumerate(keys):
            table[int(key)] = table[int(key) - 1] + 1 if i else 0
        return len(table)

    judge(look_up, np.arange(100))
    judge(look_up, np.arange(100) ** 2, raises=True)


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_programs(first):
    assert sum(Program(seed).check() for seed in range(first, first + 8)) >= 3


def common_subsequence(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, x in enumerate(a):
        above, row = table[i], table[i + 1]
        for j, y in enumerate(b):
            row[j + 1] = above[j] + 1 if x == y else max(above[j + 1], row[j])
    return table[-1][-1], np.array(table)


def hops(a, b):
    neighbours = [[] for _ in range(20)]
    for x, y in zip(a, b):
        if y not in neighbours[x]:
            neighbours[x].append(y)
    distance, queue = {a[0]: 0}, [a[0]]
    for x in queue:
        for y in neighbours[x]:
            if y not in distance:
                distance[y] = distance[x] + 1
                queue.append(y)
    return neighbours, distance


def grouped(a, b):
    groups = defaultdict(list)
    for key, value in zip(a, b):
        groups[key].append(value / 2)
    return groups, [len(groups.get(key, [])) for key in b]


def pooled(a, b):
    blocks = []
    for x in a:
        blocks.append([float(x), 1])
        while len(blocks) > 1 and blocks[-2][0] > blocks[-1][0]:
            mean, weight = blocks.pop()
            blocks[-1][0] = (blocks[-1][0] * blocks[-1][1] + mean * weight) / (blocks[-1][1] + weight)
            blocks[-1][1] += weight
    return blocks


def triangle(a, b):
    rows = []
    for i in range(len(a) // 3):
        rows.append(row := [1])
        row.extend(rows[-2][j] + rows[-2][j + 1] for j in range(i - 1))
        if i:
            row.append(1)
    return rows


def tracks(a, b):
    paths = [[0.5] for _ in range(10)]
    for x in a:
        for number, path in enumerate(paths):
            path.append(path[-1] + x * number)
    return np.array(paths)


Event = namedtuple("Event", "start stop peak")


def events(a, b):
    found, start = [], None
    for i, x in enumerate(a):
        if x > 12 and start is None:
            start = i
        elif x < 6 and start is not None:
            found.append(Event(start, i, b[start:i].max()))
            start = None
    return found, sum(each.stop - each.start for each in found)


@pytest.mark.parametrize("function", [common_subsequence, hops, grouped, pooled, triangle, tracks, events])
def test_lists_of_lists_and_of_records(function):
    compiled = sw.jit(function, strict=True)
    for length in 30, 120, 150:
        before = sw.stats().traces
        a, b = np.random.default_rng(length).integers(0, 20, (2, length))
        with np.printoptions(threshold=10**6):
            assert repr(compiled(a, b)) == repr(function(a, b))
    assert sw.stats().traces == before


def test_a_list_that_is_held_twice_stays_one_list():
    def f(x):
        rows = [[] for _ in x]
        rows[-1] = rows[x[0]]
        for i in x:
            rows[i].append(i)
        return rows, rows[x[0]], rows[x[1]] is rows[-1]

    x = np.array([2, 2, 0, 7, 1, 2, 3, 7])
    rows, row, is_one = sw.jit(f, strict=True)(x)
    assert (rows, row, is_one) == f(x)
    assert rows[-1] is rows[2] is row


def test_a_list_with_another_name_is_left_to_python():
    def f(x):
        rows = []
        for i in x:
            twins = ([i],) * 2
            rows.append(twins[0])
            twins[1].append(1)
        return rows

    with pytest.warns(sw.FallbackWarning):
        assert sw.jit(f)(np.arange(9)) == f(np.arange(9))


def test_dropped_lists_do_not_pile_up(monkeypatch):
    def f(x):
        rows = [[0] for _ in x[:8]]
        for i in x:
            rows[i % 8] = [i] * 10
        return rows

    monkeypatch.setattr("stridewise.frontends.python.flow.nested.MOST_WORDS", 10_000)
    compiled = sw.jit(f)
    assert compiled(np.arange(100)) == f(np.arange(100))
    with pytest.warns(sw.FallbackWarning, match="this call ran in Python"):
        assert compiled(np.arange(5000)) == f(np.arange(5000))
