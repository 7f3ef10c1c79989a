"""Lists, heaps, deques, dicts, sets and strings that compiled loops change."""

import bisect
import heapq
import itertools
import math
from collections import defaultdict, deque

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


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_programs(first):
    assert sum(Program(seed).check() for seed in range(first, first + 8)) >= 3
