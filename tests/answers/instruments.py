"""Synthetic answers to notebook 07."""

from tests.answers import Answer, edit

TIMER = """
def time_call(fn, synchronize, warmup=3, repeats=10, clock=time.perf_counter):
    for _ in range(warmup):
        fn()
    synchronize()
    times = []
    while len(times) < repeats:
        t0 = clock()
        fn()
        synchronize()  # after
        times.append(clock() - t0)
    return statistics.median(times)
"""
WARM_UP = "    for _ in range(warmup):\n        fn()\n"
DRAIN = "    synchronize()\n    times"

LAPS = """
import numpy as np
def time_call(fn, synchronize, warmup=3, repeats=10, clock=time.perf_counter):
    synchronize()
    marks = [clock()]
    for _ in range(warmup + repeats):
        fn(), synchronize(), marks.append(clock())
    return np.median(np.diff(marks)[warmup:])
"""

METER = """
def peak_memory(fn, allocator):
    base = allocator.memory_allocated()
    allocator.reset_peak_memory_stats()
    kept = fn()
    return allocator.max_memory_allocated() - base
"""

RATE = """
def achieved_tflops(B, H, T, d, seconds, causal=False, backward=False):
    work = 4 * B * H * T**2 * d * (3.5 if backward else 1)
    return work * (0.5 if causal else 1) * 1e-12 / seconds
"""

PARENTS = """
import collections
def read_profile(events):
    table = collections.defaultdict(lambda: [0, 0])
    for name, start, length in events:
        table[name][0] += 1
        table[name][1] += length
        around = [(n, name) for name, s, n in events if s <= start < s + n and n > length]
        for _, parent in sorted(around)[:1]:
            table[parent][1] -= length
    return table
"""

STACK = """
def read_profile(events):
    table, stack = {}, []
    for name, start, length in sorted(events, key=lambda e: (e[1], -e[2])):
        while stack and stack[-1][0] <= start:
            stack.pop()
        calls, own = table.get(name, (0, 0))
        table[name] = calls + 1, own + length
        if stack:
            calls, own = table[stack[-1][1]]
            table[stack[-1][1]] = calls, own - length
        stack.append((start + length, name))
    return table
"""


def timer(name, cause, *changes):
    return Answer("time_call", name, edit(TIMER, *changes), cause)


def meter(name, cause, *changes):
    return Answer("peak_memory", name, edit(METER, *changes), cause)


def rate(name, cause, *changes):
    return Answer("achieved_tflops", name, edit(RATE, *changes), cause)


def reader(name, cause, source, *changes):
    return Answer("read_profile", name, edit(source, *changes), cause)


ANSWERS = [
    timer("drains_once", None),
    Answer("time_call", "laps", LAPS),
    timer("never_waits", "time to launch", "        synchronize()  # after\n", ""),
    timer("no_warm_up", "no warm-up", WARM_UP, ""),
    timer("times_the_backlog", "Wait for it first", DRAIN, "    times"),
    timer(
        "times_the_queued_warm_up",
        "nor their queued work",
        *(DRAIN, "    times", WARM_UP, "    synchronize()\n" + WARM_UP),
    ),
    timer("fixed_warm_up", "calls fn 4 times, not once", "range(warmup)", "range(3)"),
    timer("mean", "That is the mean", "median", "mean"),
    timer("fastest", "fastest call", "statistics.median", "min"),
    timer("upper_middle", "middle two", "statistics.median(times)", "sorted(times)[repeats // 2]"),
    timer("milliseconds", "not milliseconds", "median(times)", "median(times) * 1000"),
    timer("own_clock", "never reads `clock`", "    times = []", "    times, clock = [], time.time"),
    meter("plain", None),
    meter(
        "mark_as_base", None, "    kept", "    base = allocator.max_memory_allocated()\n    kept"
    ),
    meter("no_reset", "Reset the peak", "    allocator.reset_peak_memory_stats()\n", ""),
    meter("counts_the_inputs", "held before", " - base", ""),
    meter("subtracts_the_end", "when the call began", "- base", "- allocator.memory_allocated()"),
    meter("before_and_after", "misses the temporary tensors", "max_memory", "memory"),
    meter("calls_twice", "2 times", "    base =", "    fn()\n    base ="),
    rate("plain", None),
    rate("backward_alone", "backward pass alone", "3.5", "2.5"),
    rate("no_recomputation", "five matmuls", "3.5", "3"),
    rate("ignores_the_mask", "exactly half", "0.5", "1"),
    rate("gigaflops", "GFLOP/s", "1e-12", "1e-9"),
    rate("one_product", "two matmuls", "4 * B", "2 * B"),
    reader("parents", None, PARENTS),
    reader("stack", None, STACK),
    reader("totals", "counted twice", PARENTS, "[:1]", "[:0]"),
    reader("every_ancestor", "direct parent only", PARENTS, "[:1]", ""),
    reader("touching_is_inside", "comes after it", STACK, "<= start", "< start"),
    reader("pops_once", "Several events", STACK, "while stack", "if stack"),
    reader("ties", "start together", STACK, "(e[1], -e[2])", "e[1]"),
    reader(
        "assumes_order", "any order", STACK, "sorted(events, key=lambda e: (e[1], -e[2]))", "events"
    ),
    reader(
        "sorts_in_place",
        "changed its input",
        PARENTS,
        "    table =",
        "    events.sort()\n    table =",
    ),
]
