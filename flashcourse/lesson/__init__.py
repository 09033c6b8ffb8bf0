"""What a running notebook gets from `flashcourse.begin()`. Only this package needs IPython."""

from typing import Any

from flashcourse.leases import cell as leases
from flashcourse.lesson import breakpoints, demo, guard, reset, verdicts


def install(shell: Any) -> None:
    shell.register_magic_function(lambda line, cell: demo.run(shell, cell), "cell", "demo")
    shell.register_magic_function(
        lambda line, cell=None: reset.run(shell, line, cell), "line_cell", "reset_answer"
    )
    if reset.with_a_body not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(reset.with_a_body)
    shell.set_custom_exc((Exception,), verdicts.show)
    shell.events.register("pre_run_cell", verdicts.before_cell)  # a second time changes nothing
    shell.events.register("post_run_cell", verdicts.after_cell)
    guard.install(shell)
    shell.events.register("pre_run_cell", breakpoints.take_over)
    shell.events.register("pre_run_cell", leases.begin)
    shell.events.register("post_run_cell", leases.end)
    leases.begin()  # this cell is already running
