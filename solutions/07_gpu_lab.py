# %% [markdown]
# # 7. The GPU lab
#
# So far we have counted bytes, FLOPs and tiles. The counts predict that a fused kernel is several times
# faster than naive attention and needs almost no extra memory. In this notebook you test that
# prediction. You write four small measuring tools, learn how each measurement can go wrong, and use the
# tools to benchmark PyTorch's own implementations of attention.
#
# **By the end you can**
#
# - time work on a GPU, which runs asynchronously from Python;
# - measure a call's peak memory, and compare its throughput with the hardware's limit;
# - read a profile, and tell from it which implementation really ran.
#
# **Time:** about 75 minutes. **Needs:** notebooks 1 and 3. If you have saved your kernels from
# notebooks 5 and 6, the benchmark includes them. No GPU is needed: without one, the same cells measure
# PyTorch's CPU kernels at smaller sizes. Every output names the hardware on which it was measured.

# %% given="setup"
import statistics
import time

import flashcourse
from flashcourse import checks, gpus, lab, plots

flashcourse.begin()

# %% [markdown]
# The next cell lists this machine's GPUs. A timing is not reliable if somebody else is using the same
# GPU. So each cell that measures reserves a GPU for itself, using `with lab.devices.alone()`, and
# releases it when the `with` block ends. On a shared machine you may have to wait for a free GPU. The
# cell then shows your place in the queue.

# %%
for gpu in lab.devices.cards():
    print(f"{gpu}: {gpu.memory_bytes / 2**30:.0f} GiB")
print("The measurements will run on:", " or ".join(map(str, lab.devices.free())))

# %% [markdown]
# ## Why does a simple timer give the wrong time?
#
# When Python calls `a @ b` on a GPU, the call returns before the matrix multiplication (matmul) is
# done. The call only *launches* a [[kernel]]: it adds the kernel to a queue, which CUDA calls a
# *stream*. The GPU runs the queued kernels in order, while Python continues. This *asynchronous*
# execution is deliberate: Python can prepare the next launch while the previous kernel runs. To
# [[synchronise]] is to wait until all the queued work has finished. `torch.cuda.synchronize()` does
# that.
#
# The next cell launches a large matmul six times, and synchronises after each launch. (Without a GPU, a
# second CPU thread runs the queued work.)
#
# **Predict:** how will the time of the launch compare with the time of the wait that follows it?

# %%
with lab.devices.alone() as device, lab.queues.matmuls(device) as (launch, synchronize):
    print(f"Measured on {device}")
    for call in range(1, 7):
        start = time.perf_counter()
        launch()
        launched = time.perf_counter()
        synchronize()
        waited = time.perf_counter() - launched
        print(
            f"call {call}: launch {(launched - start) * 1e3:8.3f} ms, wait {waited * 1e3:8.3f} ms"
        )

# %% [markdown]
# A timer around the call alone measures only the first column, the launch. That is the first of three
# common problems in timing.
#
# 1. **Queued work.** If you stop the timer before the work has finished, you measure only the launch.
#    If you start the timer while earlier work is still in the queue, your time includes that earlier
#    work.
# 2. **Slow first calls.** The first calls load libraries, compile kernels and ask the driver for
#    memory. For a Triton kernel this can take seconds, while the kernel itself runs for a millisecond.
#    So we begin with a [[warm-up]]: a few calls that we do not time.
# 3. **Outliers.** Sometimes another process interrupts ours, and one call takes a hundred times as
#    long. The mean of $(2.0,\ 2.1,\ 200,\ 2.0,\ 2.2)$ ms is 42 ms, which is far from all five times.
#    The median is 2.1 ms, and it does not depend on how slow the slowest call was.
#
# ### Exercise: `time_call`
#
# **Contract.** `fn()` queues some work, `synchronize()` waits for all queued work, and `clock()` gives
# the time in seconds.
#
# 1. First call `fn` `warmup` times without timing it; `warmup` may be 0. Then call it `repeats` times,
#    and time each call separately; `repeats` is at least 1.
# 2. A call's time lasts until its work has finished, and includes no earlier work. The queue may
#    already hold work when `time_call` begins.
# 3. Return the median of the times, in seconds. The median of an even number of times is the mean of
#    the middle two.
# 4. Read the time only from `clock`. The checks use a simulated GPU, which has its own clock.


# %% answer="time_call"
def time_call(fn, synchronize, warmup=3, repeats=10, clock=time.perf_counter):
    """The median time of one call of fn, in seconds, including the work that it queues."""
    ### BEGIN SOLUTION
    for _ in range(warmup):
        fn()
    times = []
    for _ in range(repeats):
        synchronize()
        start = clock()
        fn()
        synchronize()
        times.append(clock() - start)
    return statistics.median(times)
    ### END SOLUTION


# %% example=true
time_call(lambda: time.sleep(0.01), synchronize=lambda: None)  # a call of 10 ms

# %% test="synchronised" points=2
checks.benchmarking.synchronises(time_call, [(0.02, 0), (0.02, 3)])
### BEGIN HIDDEN TESTS
checks.benchmarking.synchronises(time_call, [(0.0007, 0), (41.5, 0.25), (0.003, 900)])
### END HIDDEN TESTS

# %% test="warm_up_and_median" points=2
checks.benchmarking.is_typical(
    time_call, [([4, 0.5], [0.002, 0.0021, 0.2, 0.002, 0.0022]), ([4], [0.04, 0.01, 0.02, 7])]
)
### BEGIN HIDDEN TESTS
checks.benchmarking.is_typical(
    time_call,
    [
        ([9, 8, 7, 6, 5], [0.3]),
        ([], [0.5, 0.1]),
        ([2] * 4, [0.07, 3, 0.01, 0.05, 0.02, 0.03, 0.11]),
        ([1], [0.001 * n * n for n in range(12, 0, -1)]),
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. You read the clock twice for each timed call. What must be true of the queue at each reading?
# 2. The queue must be empty at both readings. Remember that the warm-up calls also leave work in the
#    queue.
# 3. Write two loops, one after the other. Each iteration of the second loop records the difference
#    between two readings of the clock. The `statistics` module, which is imported above, can then
#    compute the result.

# %%
with lab.devices.alone() as device, lab.queues.matmuls(device) as (launch, synchronize):
    synced = time_call(launch, synchronize)
    unsynced = time_call(launch, lambda: None)
    synchronize()
print(f"Measured on {device}")
print(f"With synchronisation: {synced * 1e3:.3f} ms. Without it: {unsynced * 1e3:.3f} ms.")
print(
    f"A timer that does not synchronise makes the matmul look {synced / unsynced:,.0f} times faster."
)

# %% [markdown]
# ## How much memory did the call need?
#
# The figure in `nvidia-smi` does not answer this question. Asking the driver for memory is slow, so
# PyTorch has a *caching allocator*, which keeps the memory of freed tensors and reuses it. `nvidia-smi`
# counts all of that cached memory as used.
#
# Comparing the memory before and after the call does not work either. $S$ and $P$ are allocated and
# freed *inside* the call, and these temporary tensors are the ones that fill the memory. We need the
# *peak* memory during the call, and the allocator has a counter for it.
#
# | Function in `torch.cuda` | What it does |
# |---|---|
# | `memory_allocated()` | Returns the bytes that tensors hold now |
# | `max_memory_allocated()` | Returns the peak: the most bytes that tensors have held at one time since the last reset |
# | `reset_peak_memory_stats()` | Resets the peak to the bytes that tensors hold now (not to zero) |
#
# For example, suppose that an earlier cell reached a peak of 900 MB, and that the inputs now hold 400
# MB. A call allocates 70 MB, frees 50 MB and returns. The call needed **70** MB, but the two counters
# now read 420 MB and 900 MB.
#
# ### Exercise: `peak_memory`
#
# **Contract.** `allocator` has the three functions in the table; use no others. Call `fn()` once.
# Return the most bytes that were held at any moment of the call, not counting the bytes that were held
# when the call began. (PyTorch allocates a tensor when it launches the kernel, so you do not need to
# synchronise.)


# %% answer="peak_memory"
def peak_memory(fn, allocator):
    """The peak bytes that fn needs in addition to what is already allocated."""
    ### BEGIN SOLUTION
    allocator.reset_peak_memory_stats()
    before = allocator.memory_allocated()
    fn()
    return allocator.max_memory_allocated() - before
    ### END SOLUTION


# %% example=true
import tracemalloc


class Python:  # the same three functions, for Python's own memory instead of a GPU's
    memory_allocated = staticmethod(lambda: tracemalloc.get_traced_memory()[0])
    max_memory_allocated = staticmethod(lambda: tracemalloc.get_traced_memory()[1])
    reset_peak_memory_stats = staticmethod(tracemalloc.reset_peak)


tracemalloc.start()
peak_memory(lambda: len(bytes(10**6)), Python)

# %% test="own_peak" points=2
# Each case gives the bytes held, the peak so far, and what the call allocates (+) and frees (-).
checks.benchmarking.peak_memory(peak_memory, [(400, 900, [70, -50]), (0, 0, [30, 30, -60, 45])])
### BEGIN HIDDEN TESTS
checks.benchmarking.peak_memory(
    peak_memory,
    [(5, 5, []), (2**33, 2**35, [2**31, -(2**30), 2**32]), (80, 95, [-60, 20]), (7, 9, [64, -64])],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. In the example, which two of the numbers 400, 420, 470 and 900 give the answer? Why does neither
#    counter show 470?
# 2. You need to use the allocator twice before you call `fn`, and once afterwards.

# %% [markdown]
# Now we use both tools on real attention. PyTorch's attention function is
# `scaled_dot_product_attention`, or [[SDPA]]. It has several implementations, called *backends*. It
# chooses a backend that supports your inputs, and does not tell you which one it chose. To compare the
# backends, we select one explicitly:
#
# ```python
# with torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION):
#     o = F.scaled_dot_product_attention(q, k, v, is_causal=True)  # (B, H, T, d)
# ```
#
# | Backend | What it is | Where it runs |
# |---|---|---|
# | math | Naive attention, as in notebook 1: separate operators, with whole $T \times T$ matrices in float32 | On any device |
# | flash | The algorithm of notebook 3: FlashAttention-2 on a GPU, and a blocked loop in C++ on the CPU | On the CPU; on Ampere and later GPUs, in fp16 or bf16 |
# | efficient | Memory-efficient attention: another blocked kernel, from the xFormers library | On GPUs, including older ones, and also in float32 |
# | cuDNN | NVIDIA's own fused kernels | On recent GPUs |
#
# PyTorch's CPU allocator has no memory counters. So on the CPU your function gets a *tracker* from
# `lab.ledger`. The tracker has the same three functions, and records each tensor when it is allocated
# and when it is freed.

# %%
with lab.devices.alone() as device:
    workload = lab.workloads.small(device)
    print(f"Measured on {device}: {workload}")
    for backend in (lab.backends.MATH, lab.backends.fused(device)):
        call = backend.bind(workload, workload.tensors(device.name))
        # Time it first: on a GPU, the first matmul also allocates a workspace for the cuBLAS library.
        seconds = time_call(call, device.synchronize)
        with lab.ledger.allocator(device) as allocator:
            peak = peak_memory(call, allocator)
        print(f"{backend.name:10}{seconds * 1e3:8.2f} ms {peak / 1e6:8.1f} MB")

# %% [markdown]
# The tracker needs only the sizes of the tensors, not their values. PyTorch can run an operator on
# *fake tensors*, which have a shape and a dtype but no data. With them, your `peak_memory` also works
# at sizes that do not fit in the machine's memory.
#
# **Predict:** one layer of Llama 3 8B has 32 heads, with a [[head dimension]] of 128. At the sequence
# length $T = 131072$, does the math backend need gigabytes, or terabytes?

# %%
lengths, peaks = [2048, 8192, 32768, 131072], {"math": [], "flash": []}
for T in lengths:
    layer = lab.workloads.Workload(B=1, H=32, T=T, d=128, dtype="bfloat16")
    for backend in (lab.backends.MATH, lab.backends.FLASH):
        with lab.ledger.dry_run(backend, layer) as (call, tracker):
            peaks[backend.name].append(peak_memory(call, tracker))
plots.costs.memory(
    lengths,
    peaks,
    finding=f"At T={T} the math backend needs {peaks['math'][-1] / peaks['flash'][-1]:,.0f} times as much memory as flash",
    basis="Modelled with fake tensors, using SDPA's CPU backends: one layer, H=32, d=128, bf16.",
    cards=[gpus.gpu("RTX 4080"), gpus.gpu("H100")],
)

# %% [markdown]
# In notebook 1, $P$ in bf16 took a terabyte at this length. The math backend needs about four times as
# much, because it holds $S$ and $P$ at the same time, and both are in float32. The flash backend needs
# only a little more memory than its output.
#
# ## Is two milliseconds fast?
#
# We can judge a time only if we know how much work was done in it. So we divide the work by the time.
# The result is the *throughput*, in FLOP/s, which we can compare with the GPU's peak throughput. The
# convention is to count only *useful* work, which is the same for every backend:
#
# - Only matmuls count. Each matmul costs $2T^2d$ [[FLOP]] for one head of one sequence.
# - The forward pass has two matmuls: $QK^\top$ and $PV$. The backward pass has five: one recomputes
#   $S$, and four compute $dV$, $dP$, $dQ$ and $dK$.
# - With a causal mask, half of that work counts. If a backend computes the masked half too, that extra
#   work is not counted.
#
# So the causal forward pass of one head, with $T = 4096$ and $d = 64$, is 2.1 GFLOP of useful work. If
# it takes 0.05 ms, the throughput is 43 TFLOP/s.
#
# ### Exercise: `achieved_tflops`
#
# **Contract.** Return the useful work of `B` sequences with `H` heads each, divided by `seconds`, in
# units of $10^{12}$ FLOP/s. If `backward` is true, the time covers the forward pass *and* the backward
# pass. If `causal` is true, count exactly half of the work.


# %% answer="achieved_tflops"
def achieved_tflops(B, H, T, d, seconds, causal=False, backward=False):
    """The throughput of useful work, in TFLOP/s."""
    ### BEGIN SOLUTION
    products = 7 if backward else 2
    flops = products * 2 * T * T * d * B * H
    return flops / (2 if causal else 1) / seconds / 1e12
    ### END SOLUTION


# %% example=true
achieved_tflops(B=1, H=10, T=1000, d=100, seconds=0.001)

# %% test="useful_rate" points=2
checks.benchmarking.achieved_tflops(
    achieved_tflops,
    [
        ({"B": 1, "H": 1, "T": 4096, "d": 64, "seconds": 5e-5, "causal": True}, 42.94967296),
        ({"B": 2, "H": 8, "T": 1000, "d": 50, "seconds": 1e-4}, 32),
        ({"B": 2, "H": 8, "T": 1000, "d": 50, "seconds": 1e-4, "backward": True}, 112),
    ],
)
### BEGIN HIDDEN TESTS
checks.benchmarking.achieved_tflops(
    achieved_tflops,
    [
        (
            {"B": B, "H": H, "T": T, "d": d, "seconds": s, "causal": causal, "backward": backward},
            B * H * T * T * d * (14 if backward else 4) / (1 + causal) / s / 1e12,
        )
        for B, H, T, d, s in [(1, 1, 1, 1, 2.0), (4, 16, 16384, 128, 0.0123), (3, 7, 333, 24, 1e-6)]
        for causal in (False, True)
        for backward in (False, True)
    ],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. How many matmuls does the measured time cover when `backward` is false? How many when it is true?
# 2. Multiply that number by the cost of one matmul, and by the number of heads in the whole batch. Then
#    you need one division each for the mask, the time and the unit.

# %% [markdown]
# ## Benchmarking all the backends
#
# A *sweep* runs the same benchmark over a range of sizes. Ours measures every backend at five sequence
# lengths, both for the forward pass alone and for the forward and backward passes together. On a GPU it
# uses a batch of $B = 4$, $H = 16$ heads, $d = 64$, [[bf16]] and a causal mask, and $T$ goes from 1024
# to 16384.
#
# Besides SDPA's four backends, the sweep includes your own Triton kernels, PyTorch's FlexAttention, and
# four optional packages if they are installed (see the end of this notebook). If the course's own
# kernels, `flashkernels`, are installed, they appear under the name *tuned*. Each backend's result is
# compared with a float64 reference before the backend is timed.
#
# Some entries of the table will show a reason instead of a time. *Out of memory* means that an
# allocation failed, and *no kernel* means that the backend does not support this device or these
# inputs. Both are normal results of a benchmark.
#
# **Predict:** the next cell prints the size of the float32 scores $S$ at each length of the GPU sweep.
# The math backend holds two tensors of that size. At which length does it run out of memory on a GPU
# with 16 GB? At which length on a GPU with 80 GB?

# %%
for T in lab.workloads.GPU_LENGTHS:
    print(f"T = {T:5}: {4 * 16 * T * T * 4 / 1e9:5.1f} GB")

# %% [markdown]
# The sweep takes up to a few minutes. It uses every GPU that nobody else is waiting for. For each size,
# all the backends run on the same GPU, so that their times can be compared.
#
# Each run is saved to a new file, `sweep-<hardware>-<time>.json`. The cells that plot the sweep read
# only those files, and use the newest one from a GPU if there is one. So you can copy a file from a GPU
# machine to your laptop, and plot the GPU's results there.

# %%
free = lab.devices.free()
results = lab.sweep.run(lab.backends.standard(), lab.workloads.standard(free[0]), free)
print(lab.table.text(results))
print(f"Saved as {lab.results.keep(results)}")

# %% [markdown]
# **Predict:** each time $T$ doubles, what happens to the *ratio* of the math backend's time to the
# flash backend's time? What happens to the ratio of their peak memory?

# %%
results = lab.results.gather()[0]
fused = lab.backends.fused(results.devices[0]).name
print(f"math ÷ {fused}, forward pass, measured on {results.hardware}")
for workload in results.shared("math", fused):
    slow, fast = results.cell("math", workload), results.cell(fused, workload)
    time_ratio, memory_ratio = slow.seconds / fast.seconds, slow.peak_bytes / fast.peak_bytes
    print(f"T = {workload.T:5}: time ratio {time_ratio:5.1f}, memory ratio {memory_ratio:6.1f}")
plots.sweeps.times(results)
plots.sweeps.memory(results)

# %% [markdown]
# The two ratios behave quite differently. The math backend's memory grows as $T^2$, and the flash
# backend's memory grows as $T$. So the memory ratio keeps growing, and at long lengths it doubles when
# $T$ doubles.
#
# The time of both backends grows as $T^2$, because FlashAttention also computes a score for every
# unmasked pair of a query and a key. Its speedup usually grows at first, for three reasons: fixed
# overheads matter less, the partly masked tiles on the diagonal become a smaller share of the work, and
# the math backend's matrices no longer fit in the cache. But the speedup then settles at a constant
# factor, and the two lines in the plot of times end with the same slope.
#
# What determines that constant factor? To find out, the next cell plots the throughput from your
# `achieved_tflops` on the [[roofline]]. For the [[arithmetic intensity]], the tracker adds up the bytes
# that each operator of a backend reads and writes. This count assumes that a fused kernel reads $Q$,
# $K$ and $V$ only once, which is the best case in notebook 3.

# %%
results = lab.results.gather()[0]
w = results.shared("math")[-1]
rates, intensities = {}, {}
for cell in (cell for cell in results.measured() if cell.workload == w):
    rates[cell.backend] = 1e12 * achieved_tflops(w.B, w.H, w.T, w.d, cell.seconds, w.causal)
    like = lab.backends.MATH if cell.backend == "math" else lab.backends.FLASH
    intensities[cell.backend] = (
        rates[cell.backend] * cell.seconds / lab.ledger.traffic_bytes(like, w)
    )
plots.sweeps.roofline(results, w, intensities, rates)

# %% [markdown]
# The math backend does only a few useful FLOP for each byte that it moves. A GPU's [[ridge point]] is
# above a hundred FLOP per byte, so on a GPU the math backend is strongly [[memory-bound]], and tuning
# its kernels could not make it much faster.
#
# One CPU core has a much lower ridge point, so on the CPU the math backend is near the ridge point. It
# still stays below the roofline, for two reasons. It computes the masked half of the scores too. And
# its operators run one after another, so the memory-bound operators cannot overlap with the
# compute-bound ones.
#
# A fused kernel is [[compute-bound]]: its point lies under the flat part of the roofline. It does not
# reach the peak, because the exponentials, the maxima and the masked scores on the diagonal take time
# but do not count as useful work.
#
# So the speedup depends on the hardware as much as on the algorithm. The next cell plots every machine
# whose sweep file is in this folder. If you have only one file, ask somebody with a different machine
# for theirs.
#
# **Predict:** a GPU is hundreds of times faster than one CPU core. On which of the two does
# [[kernel fusion]] give the larger speedup?

# %%
plots.sweeps.machines(lab.results.gather())

# %% [markdown]
# ## Which steps take the time?
#
# A [[profiler]] records everything that runs during a call. Each record is an *event*, with a name, a
# start time and a duration. On a GPU we keep the events that are kernels, so the number of events is
# the number of kernel launches. On the CPU we keep the events that are PyTorch operators. You can
# profile your own code with three lines:
#
# ```python
# with torch.profiler.profile() as profile:
#     model(x)
# print(profile.key_averages().table())
# ```
#
# A profile is easy to misread, because operators call other operators. So events can be *nested*, one
# inside another:
#
# ```
# 0         10        20        30        40        50 ns
# [attention.........................................]
#     [matmul.............]     [softmax......]
#       [bmm............]
# ```
#
# `attention` lasts 50 ns, `matmul` 20 ns, `bmm` 16 ns and `softmax` 14 ns. These durations add up to
# 100 ns, although the call took only 50 ns. And the longest event, `attention`, spends most of its time
# inside the operators that it calls.
#
# A more useful figure is each event's **self time**: the time during which it was the innermost running
# event. The self time is 16 ns for `bmm`, 14 ns for `softmax`, $20 - 16 = 4$ ns for `matmul`, and
# $50 - 20 - 14 = 16$ ns for `attention`. The self times add up to 50 ns.
#
# ### Exercise: `read_profile`
#
# **Contract.** `events` is a list of tuples `(name, start_ns, duration_ns)`. The list may be empty, and
# may be in any order. The times are integers, and the durations are positive. Either two events do not
# overlap, or the shorter one lies inside the longer one. Two events may have the same start or the same
# end, but not both. An event that starts exactly when another ends comes after that event, and is not
# inside it.
#
# Return a dict that maps each name to `(calls, self_ns)`: the number of events with that name, and the
# sum of their self times. Leave the list unchanged.


# %% answer="read_profile"
def read_profile(events):
    """Return {name: (calls, self_ns)} for a list of (name, start_ns, duration_ns)."""
    ### BEGIN SOLUTION
    calls, self_ns, running = {}, {}, []
    for name, start, duration in sorted(events, key=lambda event: (event[1], -event[2])):
        while running and running[-1][1] <= start:
            running.pop()
        if running:
            self_ns[running[-1][0]] -= duration
        calls[name] = calls.get(name, 0) + 1
        self_ns[name] = self_ns.get(name, 0) + duration
        running.append((name, start + duration))
    return {name: (calls[name], self_ns[name]) for name in calls}
    ### END SOLUTION


# %% example=true
read_profile([("attention", 0, 100), ("bmm", 10, 30), ("bmm", 50, 20)])

# %% test="self_times" points=3
checks.profile_reading.self_times(read_profile, depths=[0, 2])
### BEGIN HIDDEN TESTS
checks.profile_reading.self_times(read_profile, depths=[1, 3, 4, 5], seed=701)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. In the picture, `bmm` lies inside two events. From which of them is its duration subtracted?
# 2. An event's duration is subtracted only from its *parent*, which is the shortest event that contains
#    it. So each event adds its duration to the total for its own name, and subtracts the same amount
#    from the total for its parent's name.
# 3. To find the parents, loop over the events in order of their start times. If two events start
#    together, take the longer one first. Keep a stack of the events that are still running. For each
#    new event, remove those that have ended, and then look at the top of the stack.

# %% [markdown]
# **Predict:** the formula for attention has two matmuls and a softmax. How many separate steps does the
# math backend run, and what share of its time do the matmuls take? (On the CPU the matmuls are called
# `bmm`, for batched matmul. On a GPU their names contain `gemm`, for general matrix multiplication.)

# %%
with lab.devices.alone() as device:
    workload = lab.workloads.small(device)
    profiles = lab.sweep.profile(lab.backends.standard(), workload, device)
plots.sweeps.self_times(
    {name: read_profile(events) for name, events in profiles.items()},
    on_gpu=device.is_gpu,
    basis=f"Measured with PyTorch's profiler on {device}: {workload}.",
)

# %% [markdown]
# The math backend spends much of its time outside the matmuls, in steps that do very little arithmetic:
# it adds the mask, computes the softmax, and searches for fully masked rows. Each of these steps is one
# more pass over a $T \times T$ matrix in memory. A fused backend has one long bar. Its other calls only
# create its outputs.
#
# A profile also shows which backend *your* model uses. If no fused kernel supports the inputs, for
# example because the tensors have no head axis, SDPA falls back to the math backend with no warning.
# The names in the profile show when that has happened.
#
# ## Other implementations
#
# The packages below are optional, and need an NVIDIA GPU. The sweep includes each one automatically
# once it is installed. `flashcourse doctor` says which of them support your GPU, and which tools you
# still need in order to build them.
#
# | Package | What it is | How to install it |
# |---|---|---|
# | [flash-attn](https://github.com/Dao-AILab/flash-attention) | The kernels by FlashAttention's authors. `flash_attn_func` expects the layout $(B, T, H, d)$. If you pass our layout, $(B, H, T, d)$, it treats the heads as tokens, and returns a wrong result with no error | `pip install ninja`, then `pip install flash-attn --no-build-isolation` |
# | FlashAttention-3 | The authors' kernels for Hopper GPUs, such as the H100 | Build it from the folder `hopper/` of the same repository |
# | FlashAttention-4 | The authors' kernels for Hopper and Blackwell GPUs, written in a kernel language that is based on Python | `pip install flash-attn-4` |
# | [SageAttention](https://github.com/thu-ml/SageAttention) | `sageattn` quantises (rounds) $Q$ and $K$ to 8-bit integers, for a faster matmul. It has no backward pass | `pip install sageattention`; its later versions are built from source |
#
# If no prebuilt flash-attn package matches your PyTorch, pip compiles one. The build needs a CUDA
# toolkit that matches `torch.version.cuda`. It also needs `ninja`: without that, it uses one core and
# takes hours. Set `MAX_JOBS=4` if the build runs out of memory.
#
# SageAttention is the only backend here that computes an approximation, so we must check its accuracy
# as well as its speed. If it is installed, the next cell runs a real GPT-2 with it.
#
# **Predict:** if attention becomes twice as fast, does the whole model become twice as fast? Will the
# model generate the same text?

# %%
with lab.devices.alone() as device:
    lab.gpt2.compare(lab.backends.fused(device), [lab.backends.SAGE], device)

# %% [markdown]
# Expect little change in the time. At GPT-2's sequence length, $T = 1024$, most of the work is in the
# linear layers, and a faster attention kernel does not speed those up. The two texts may or may not
# match. When two tokens have almost the same probability, a small error can change which one is chosen,
# and the rest of the text then differs too. Notebook 11 shows how 8-bit attention keeps that error
# small.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. A colleague's kernel takes 8 µs at T = 1024, and 8 µs at T = 16384. What is the most likely reason?**
#
# - [ ] Its time is linear in T, with a small constant :: A linear time would still be 16 times as long
#   at the larger T.
# - [x] The timer does not synchronise :: The timer measures only the launch, which takes the same time
#   for any amount of work. A throughput above the GPU's peak is another sign of this mistake.
# - [ ] The timer has no warm-up :: A missing warm-up makes a kernel look slower, not faster.

# %% [markdown] quiz=true
# **2. At a large T, the flash backend is 10 times faster than the math backend and needs 100 times less memory. How does it compare at 2T, if the math backend still fits in memory?**
#
# - [ ] 20 times faster, 200 times less memory :: The work of both backends grows as $T^2$, so both take
#   4 times as long.
# - [x] About 10 times faster, 200 times less memory :: Both backends take 4 times as long. The math
#   backend also needs 4 times the memory, while the flash backend needs only twice the memory.
# - [ ] About 10 times faster, 100 times less memory :: The speedup is right. But the flash backend
#   stores nothing of size $T^2$, so its memory grows more slowly than the math backend's.

# %% [markdown] quiz=true
# **3. You turn the causal mask on, and a kernel's time stays the same. What happens to its achieved TFLOP/s?**
#
# - [ ] It stays the same :: The hardware is as busy as before, but half of what it computes is now
#   masked, and does not count.
# - [x] It halves :: Only useful work counts. This kernel computes the fully masked tiles, which it
#   should skip.
# - [ ] It doubles :: The useful work has halved and the time is unchanged, so the throughput cannot
#   rise.

# %% [markdown]
# ## Summary
#
# - A GPU runs kernels asynchronously. To time a call, warm up, synchronise before and after the call,
#   and take the median of several times.
# - To measure a call's memory, reset the allocator's peak, and subtract what was already allocated.
# - Kernel fusion saves a constant factor in time. In memory, it saves a factor that grows with $T$.
# - Throughput shows how far a kernel is below the roofline. Self times show which steps take the time.
#
# `flashcourse bench` runs the sweep from a terminal, at sizes of your choice.
#
# **Next:** even when memory is linear in $T$, a long enough sequence does not fit on one GPU.
# [Notebook 8](08_ring_attention.ipynb) splits one sequence among four GPUs.
