"""Share a machine's GPUs among its processes, whoever owns them, with no server.

`scheduling` decides who is served next, `queue` keeps the queue in files, `holding` waits in it,
`nvml` reads the GPUs' load, and `gpus` ties a lease to torch. Only `gpus` imports torch, so that
waiting costs little.
"""

from flashcourse.core.lazy import submodules

__getattr__ = submodules(__name__)
