# %% [markdown]
# # 7. The GPU lab
#
# So far we have counted: bytes, FLOPs, tiles. The counts say that a fused kernel should be several
# times faster than naive attention and need almost no memory. Is it so? Here you build four small
# instruments, learn how each of them can lie, and turn them on the attention that PyTorch ships.
#
# **By the end you can**
#
# - time work on a GPU, which carries on after Python has moved on;
# - measure a call's peak memory, and say how near it came to the hardware's limit;
# - read a profile, and tell from it which implementation really ran.
#
# **Time:** about 75 minutes. **Needs:** notebooks 1 and 3; your kernels from 5 and 6 join in if they
# are saved. No GPU is needed: without one, the same cells measure PyTorch's CPU kernels at smaller
# sizes. Every output names the hardware that it came from.

# %% given="setup"
import statistics
import time

import flashcourse
from flashcourse import checks, gpus, lab, plots

flashcourse.begin()

# %% [markdown]
# First, what is there? A timing means nothing if somebody else is using the card. So each cell that
# measures takes one for itself, `with lab.devices.alone()`, and gives it back when the block ends. On a
# shared machine you may have to wait your turn; the cell then shows your place in the queue.

# %%
for card in lab.devices.cards():
    print(f"{card}: {card.memory_bytes / 2**30:.0f} GiB")
print("The measurements will run on:", " or ".join(map(str, lab.devices.free())))

# %% [markdown]
# ## Why does a stopwatch lie?
#
# When Python calls `a @ b` on a GPU, it does not multiply anything. It puts a [[kernel]] in a queue
# and returns, and the GPU works through the queue at its own pace. This is deliberate: Python can
# prepare the next launch while the last one runs. To [[synchronise]] is to wait until the queue is
# empty, which `torch.cuda.synchronize()` does.
#
# The next cell launches a large matrix product six times. (Without a GPU, a second thread works
# through the queue.)
#
# **Predict:** how will the time of the launch compare with the wait that follows it?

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
# A stopwatch around the call sees only the first column. That is one of three traps.
#
# 1. **The queue.** Stop the clock too early and you time the launch. Start it while the queue still
#    holds something, and you are charged for somebody else's work.
# 2. **The first calls.** They load libraries, compile kernels and ask the driver for memory. For a
#    Triton kernel that is seconds, against a millisecond of work. So we begin with a [[warm-up]]:
#    calls whose time we throw away.
# 3. **Stray slow calls.** Another process wakes up, and one call takes a hundred times as long. Of
#    $(2.0,\ 2.1,\ 200,\ 2.0,\ 2.2)$ ms the mean is 42, which describes none of them. The median,
#    2.1, does not care how slow the slowest was.
#
# ### Exercise: `time_call`
#
# **Contract.** `fn()` queues some work, `synchronize()` waits for all queued work, and `clock()` gives
# the time in seconds.
#
# 1. Call `fn` `warmup` times (perhaps 0) without timing it, then `repeats` times (at least 1), timing
#    each call by itself.
# 2. A call's time runs until its work is finished, and includes no earlier work. The queue need not be
#    empty when `time_call` begins.
# 3. Return the median, in seconds. For an even number that is the mean of the middle two.
# 4. Read the time only from `clock`. The checks pass in a pretend GPU with a clock of its own.


# %% answer="time_call"
def time_call(fn, synchronize, warmup=3, repeats=10, clock=time.perf_counter):
    """Seconds that one call of fn typically takes, its queued work included."""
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
# 1. The clock is read twice for each call. What must be true of the queue at each reading?
# 2. It must be empty both times. The warm-up calls leave work in it too.
# 3. Two loops, one after the other. The second collects one difference of readings in each round,
#    and the `statistics` module, which is imported above, finishes the job.

# %%
with lab.devices.alone() as device, lab.queues.matmuls(device) as (launch, synchronize):
    honest = time_call(launch, synchronize)
    hasty = time_call(launch, lambda: None)
    synchronize()
print(f"Measured on {device}: {honest * 1e3:.3f} ms with waiting, {hasty * 1e3:.3f} ms without.")
print(f"Leaving out one line makes the product look {honest / hasty:,.0f} times faster.")

# %% [markdown]
# ## How much memory did the call need?
#
# Not the figure in `nvidia-smi`. Asking the driver for memory is slow, so PyTorch keeps what its
# tensors have finished with and hands it out again; from outside, all of that looks used. Nor can we
# compare before and after: $S$ and $P$ are made and freed *inside* the call, and they are what runs
# out of memory. We need the high-water mark, and the allocator keeps one.
#
# | Function in `torch.cuda` | Does |
# |---|---|
# | `memory_allocated()` | Gives the bytes that tensors hold now |
# | `max_memory_allocated()` | Gives the most that they have held since the last reset |
# | `reset_peak_memory_stats()` | Lowers that mark to what they hold now (not to zero) |
#
# Say an earlier cell peaked at 900 MB, and the inputs now hold 400. A call allocates 70, frees 50 and
# returns. It needed **70** MB, yet the counters now read 420 and 900.
#
# ### Exercise: `peak_memory`
#
# **Contract.** `allocator` has the three functions in the table; use no others. Call `fn()` once, and
# return the most bytes held at any moment of the call, beyond those held when it began. (Python
# allocates as it launches, so there is no need to synchronise.)


# %% answer="peak_memory"
def peak_memory(fn, allocator):
    """Bytes that fn needs on top of what is already allocated."""
    ### BEGIN SOLUTION
    allocator.reset_peak_memory_stats()
    before = allocator.memory_allocated()
    fn()
    return allocator.max_memory_allocated() - before
    ### END SOLUTION


# %% example=true
import tracemalloc


class Python:  # its own memory stands in for a card's
    memory_allocated = staticmethod(lambda: tracemalloc.get_traced_memory()[0])
    max_memory_allocated = staticmethod(lambda: tracemalloc.get_traced_memory()[1])
    reset_peak_memory_stats = staticmethod(tracemalloc.reset_peak)


tracemalloc.start()
peak_memory(lambda: len(bytes(10**6)), Python)

# %% test="own_peak" points=2
# Each case: bytes held, the peak so far, and what the call allocates (+) and frees (-).
checks.benchmarking.peak_memory(peak_memory, [(400, 900, [70, -50]), (0, 0, [30, 30, -60, 45])])
### BEGIN HIDDEN TESTS
checks.benchmarking.peak_memory(
    peak_memory,
    [(5, 5, []), (2**33, 2**35, [2**31, -(2**30), 2**32]), (80, 95, [-60, 20]), (7, 9, [64, -64])],
)
### END HIDDEN TESTS

# %% [markdown] hints=true
# 1. In the example, which two of the numbers 400, 420, 470 and 900 give the answer? Why does no
#    counter show 470?
# 2. Two things have to be done before the call, and one after it.

# %% [markdown]
# Now something to measure. PyTorch's attention is `scaled_dot_product_attention`, or [[SDPA]]. It is one
# name for several implementations, called back ends, and it quietly picks one that accepts your inputs.
# To compare them, we insist on one:
#
# ```python
# with torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION):
#     o = F.scaled_dot_product_attention(q, k, v, is_causal=True)  # (B, H, T, d)
# ```
#
# | Back end | What it is | Where |
# |---|---|---|
# | math | Notebook 1: separate operators, with whole $T \times T$ matrices in float32 | Anywhere |
# | flash | Notebook 3: FlashAttention-2 on a GPU, and a blocked loop in C++ on the CPU | The CPU; Ampere cards and later, in 2-byte types |
# | efficient | Another blocked kernel, from the xFormers library | GPUs, older ones and float32 included |
# | cuDNN | NVIDIA's own fused kernels | Recent GPUs |
#
# The CPU's allocator has no such counters, so there your function gets a ledger with the same three
# functions, which notes each tensor as it is made and freed.

# %%
with lab.devices.alone() as device:
    workload = lab.workloads.small(device)
    print(f"Measured on {device}: {workload}")
    for backend in (lab.backends.MATH, lab.backends.fused(device)):
        call = backend.bind(workload, workload.tensors(device.name))
        # Timed first, since on a GPU the first product also allocates cuBLAS's workspace.
        seconds = time_call(call, device.synchronize)
        with lab.ledger.allocator(device) as allocator:
            peak = peak_memory(call, allocator)
        print(f"{backend.name:10}{seconds * 1e3:8.2f} ms {peak / 1e6:8.1f} MB")

# %% [markdown]
# The ledger needs only the tensors' shapes. PyTorch can run an operator on *fake tensors*, which have a
# shape and a dtype but no data, so your meter also works at sizes that no machine could hold.
#
# **Predict:** one layer of Llama 3 8B has 32 heads of width 128. At $T = 131072$, does the math back end
# need gigabytes, or terabytes?

# %%
lengths, peaks = [2048, 8192, 32768, 131072], {"math": [], "flash": []}
for T in lengths:
    layer = lab.workloads.Workload(B=1, H=32, T=T, d=128, dtype="bfloat16")
    for backend in (lab.backends.MATH, lab.backends.FLASH):
        with lab.ledger.dry_run(backend, layer) as (call, ledger):
            peaks[backend.name].append(peak_memory(call, ledger))
plots.costs.memory(
    lengths,
    peaks,
    finding=f"At T={T} the math back end needs {peaks['math'][-1] / peaks['flash'][-1]:,.0f} times the memory",
    basis="Modelled with fake tensors, through SDPA's CPU back ends: one layer, H=32, d=128, bf16.",
    cards=[gpus.gpu("RTX 4080"), gpus.gpu("H100")],
)

# %% [markdown]
# That is about four times notebook 1's terabyte for $P$: the math back end holds $S$ and $P$ together, and
# both in float32. The flash line is little more than the output.
#
# ## Is two milliseconds fast?
#
# A time means nothing without the work that was done in it. So we divide, and get a rate that can be
# held against the card's peak. The convention is to count *useful* work, the same for every back end:
#
# - Only matrix products count. Each costs $2T^2d$ [[FLOP]] for one head of one sequence.
# - The forward pass has two: $QK^\top$ and $PV$. The backward pass has five: one rebuilds $S$, and four
#   give $dV$, $dP$, $dQ$ and $dK$.
# - Under a causal mask, half of that counts. A back end that computes the masked half anyway gets no
#   credit for it.
#
# One causal forward head with $T = 4096$ and $d = 64$ is therefore 2.1 GFLOP. Done in 0.05 ms, that is
# 43 TFLOP/s.
#
# ### Exercise: `achieved_tflops`
#
# **Contract.** Return the useful work of `B` sequences with `H` heads each, divided by `seconds`, in
# units of $10^{12}$ FLOP/s. With `backward`, the time covers the forward pass *and* the backward pass.
# With `causal`, count exactly half.


# %% answer="achieved_tflops"
def achieved_tflops(B, H, T, d, seconds, causal=False, backward=False):
    """The rate of useful work, in TFLOP/s."""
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
# 1. How many matrix products fall inside the timed interval, with `backward` and without?
# 2. Multiply that number by the cost of one product and by the number of heads in the whole batch.
#    The mask, the time and the unit each divide.

# %% [markdown]
# ## The sweep
#
# Now all the back ends, at five lengths, forward alone and forward with backward. On a GPU the batch
# is $B = 4$ with $H = 16$ heads, $d = 64$, [[bf16]] and causal, and $T$ runs from 1024 to 16384. Besides
# SDPA's four there are your own Triton kernels, PyTorch's FlexAttention, and any of four packages that
# are installed (see the end of this notebook). Where the course's own kernels, `flashkernels`, are
# installed, they run as *tuned*. Each result is checked against float64 before it is timed.
#
# Some cells of the table will hold words. *Out of memory* and *no kernel* are findings like any other.
#
# **Predict:** the next cell gives the size of one float32 matrix of scores on a GPU. The math back end
# holds two. At which length does it fail on a card of 16 GB? And on one of 80?

# %%
for T in lab.workloads.GPU_LENGTHS:
    print(f"T = {T:5}: {4 * 16 * T * T * 4 / 1e9:5.1f} GB")

# %% [markdown]
# The sweep takes up to a few minutes. It uses every card that nobody else is waiting for, and keeps all
# the back ends of one comparison on one card. Each run goes to a new file, `sweep-<hardware>-<time>.json`.
# The cells after it read only those files, and prefer the newest from a GPU. So you can bring one from
# the lab to your laptop, and draw the GPU's plots there.

# %%
free = lab.devices.free()
results = lab.sweep.run(lab.backends.standard(), lab.workloads.standard(free[0]), free)
print(lab.table.text(results))
print(f"Saved as {lab.results.keep(results)}")

# %% [markdown]
# **Predict:** each time $T$ doubles, what happens to the *ratio* of math's time to flash's? And to the
# ratio of their peaks?

# %%
results = lab.results.gather()[0]
fused = lab.backends.fused(results.devices[0]).name
print(f"math ÷ {fused}, forward, measured on {results.hardware}")
for workload in results.shared("math", fused):
    slow, fast = results.cell("math", workload), results.cell(fused, workload)
    time_ratio, memory_ratio = slow.seconds / fast.seconds, slow.peak_bytes / fast.peak_bytes
    print(f"T = {workload.T:5}: time {time_ratio:5.1f}, memory {memory_ratio:6.1f}")
plots.sweeps.times(results)
plots.sweeps.memory(results)

# %% [markdown]
# The two ratios behave quite differently. Memory is $T^2$ against $T$, so that ratio grows without end,
# and at long lengths it doubles with $T$. Time is $T^2$ against $T^2$: FlashAttention scores every
# allowed pair, just as math does. Its lead usually grows at first, as fixed costs and the half-wasted tiles on
# the diagonal matter less, and as math's matrices outgrow the cache. But it is only ever a constant
# factor, and both lines end up with the same slope.
#
# Where does the constant come from? Put the rates from your function on the [[roofline]]. For the
# intensity, the ledger adds up the bytes that each of a back end's operators reads and writes. That
# treats a fused kernel as reading $Q$, $K$ and $V$ once, which is the best case of notebook 3.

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
# Math does only a few useful FLOP for each byte. On a GPU, whose ridge is above a hundred, that puts it
# deep under the slope, where no tuning of its kernels could lift it far. One CPU core has little
# arithmetic for its bandwidth, so there math lands near the ridge. It falls short of the roof all the same:
# it computes the masked half too, and its steps take turns, some waiting for memory and some for arithmetic.
#
# A fused kernel is under the flat part. It stays below the roof because exponentials, maxima and the
# masked scores on the diagonal take time and count as no work.
#
# So the constant belongs to the machine as much as to the algorithm. The next cell draws every machine
# whose sweep is in this folder. If you have only one, ask a friend for their file.
#
# **Predict:** a GPU is hundreds of times faster than one core. On which of them does fusing gain more?

# %%
plots.sweeps.machines(lab.results.gather())

# %% [markdown]
# ## Where did the time go?
#
# A [[profiler]] records everything that ran during a call, as events with a name, a start and a
# duration. On a GPU we keep the kernels, and their number is the number of launches. On the CPU we keep
# PyTorch's operators. In your own code it takes three lines:
#
# ```python
# with torch.profiler.profile() as profile:
#     model(x)
# print(profile.key_averages().table())
# ```
#
# The trap here is that operators call operators, so events lie inside one another:
#
# ```
# 0         10        20        30        40        50 ns
# [attention.........................................]
#     [matmul.............]     [softmax......]
#       [bmm............]
# ```
#
# `attention` lasts 50, `matmul` 20, `bmm` 16 and `softmax` 14. That adds up to 100 ns in a call that took
# 50, and the top of the list is a function that did little but call others. What we want is each
# event's **self time**, during which it was the innermost one: 16 for `bmm`, 14 for `softmax`,
# $20 - 16 = 4$ for `matmul`, and $50 - 20 - 14 = 16$ for `attention`. Those add up to 50.
#
# ### Exercise: `read_profile`
#
# **Contract.** `events` is a list, perhaps empty and in any order, of `(name, start_ns, duration_ns)`
# with integer times and positive durations. Two events either do not overlap, or the shorter lies
# within the longer; they may share a start or an end, but not both. One that starts as another ends
# comes after it. Return a dict from each name to `(calls, self_ns)`: how many events have that name,
# and the sum of their self times. Leave the list unchanged.


# %% answer="read_profile"
def read_profile(events):
    """{name: (calls, self_ns)} for a list of (name, start_ns, duration_ns)."""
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
# 1. In the picture, `bmm` lies inside two events. From which of them is its time taken away?
# 2. Only from its parent, the shortest event around it. So each event adds its duration to its own
#    name, and takes the same amount from its parent's.
# 3. To find parents, visit the events in order of their starts, the longer first if two start
#    together. Keep a stack of those still running: drop the ones that have ended, and look at the top.

# %% [markdown]
# **Predict:** the formula has two products and a softmax. How many separate steps does the math back
# end take, and how much of its time goes to the products? (On the CPU they are called `bmm`; on a GPU
# their names contain `gemm`.)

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
# Math spends much of its time outside the products, in steps that do almost no arithmetic: adding the
# mask, the softmax, a search for rows that are masked throughout. Each is one more trip through a
# $T \times T$ matrix. A fused back end is one long bar; the rest of its calls make its outputs.
#
# This is also how to find out what *your* model runs. Give SDPA something that no fused kernel accepts,
# such as tensors without a head axis, and it falls back to math without a word. The profile tells.
#
# ## More contenders
#
# These are optional, need an NVIDIA GPU, and join the sweep by themselves once they are installed.
# `flashcourse doctor` says which suit your card, and what is missing to build them.
#
# | Package | What it is | Install |
# |---|---|---|
# | [flash-attn](https://github.com/Dao-AILab/flash-attention) | The authors' own kernels. `flash_attn_func` takes the layout $(B, T, H, d)$: pass it ours and it attends across the heads, with no error | `pip install ninja`, then `pip install flash-attn --no-build-isolation` |
# | FlashAttention-3 | Their kernels for Hopper cards, such as the H100 | Built from the folder `hopper/` of the same repository |
# | FlashAttention-4 | Their kernels for Hopper and Blackwell, written in a Python dialect | `pip install flash-attn-4` |
# | [SageAttention](https://github.com/thu-ml/SageAttention) | `sageattn` rounds $Q$ and $K$ to 8-bit integers for a faster product. Forward only | `pip install sageattention`; its later versions are built from source |
#
# If no ready-made flash-attn matches your PyTorch, pip compiles one. That needs a CUDA toolkit that
# matches `torch.version.cuda`, and `ninja`, without which it uses one core and takes hours. Set
# `MAX_JOBS=4` if the build runs out of memory.
#
# SageAttention is the only back end here that approximates, so speed is half of the question. Where it
# is installed, the next cell puts it into a real GPT-2.
#
# **Predict:** if attention gets twice as fast, does the model? Will it write the same words?

# %%
with lab.devices.alone() as device:
    lab.gpt2.compare(lab.backends.fused(device), [lab.backends.SAGE], device)

# %% [markdown]
# Expect little change in the time. At GPT-2's $T = 1024$, most of the work is in the linear layers, and
# a faster attention can only shrink its own share. The text may match or not: where two words are
# almost tied, a small error picks the other, and everything after it differs. Notebook 11 shows how
# 8-bit attention keeps that error small.
#
# ## Check yourself

# %% [markdown] quiz=true
# **1. A colleague's kernel takes 8 µs at T = 1024, and 8 µs at T = 16384. What is the likeliest reason?**
#
# - [ ] Its time is linear in T, with a small constant :: Even then it would take 16 times as long.
# - [x] The timer does not synchronise :: A launch costs the same whatever the size of the work. A rate
#   above the card's peak is another sign of this.
# - [ ] The timer has no warm-up :: That makes a kernel look slower, not faster.

# %% [markdown] quiz=true
# **2. At a long T, flash is 10 times faster than math and needs 100 times less memory. What happens at 2T, if math still fits?**
#
# - [ ] 20 times faster, 200 times less memory :: Both back ends do work that grows as $T^2$, so both times quadruple.
# - [x] About 10 times faster, 200 times less memory :: Both times quadruple. Math's memory quadruples
#   too, while flash's only doubles.
# - [ ] About 10 times faster, 100 times less memory :: The time is right, but flash keeps nothing of size $T^2$.

# %% [markdown] quiz=true
# **3. You turn the causal mask on, and a kernel's time stays the same. What happens to its achieved TFLOP/s?**
#
# - [ ] It stays the same :: The hardware is as busy as before, but half of what it computes is now thrown away.
# - [x] It halves :: Only useful work counts. This kernel masks the future tiles and should be skipping them.
# - [ ] It doubles :: The useful work has halved, and the time has not.

# %% [markdown]
# ## Summary
#
# - A GPU works through a queue. Warm up, synchronise on both sides of the call, and take the median.
# - Memory is a peak: reset the mark, and subtract what was already there.
# - Fusing wins a constant factor in time, and a factor that grows with $T$ in memory.
# - A rate shows how far a kernel is from the roof, and self times show where the rest went.
#
# `flashcourse bench` runs the sweep from a terminal, at sizes of your choice.
#
# **Next:** even linear memory fills a card in the end. [Notebook 8](08_ring_attention.ipynb) spreads one
# sequence over four.
