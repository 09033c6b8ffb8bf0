# Installed as an IPython start-up file, so that a course cell that is run first can say what it lacks.
# It imports the course only when such a cell is run, and leaves no name behind, not even a docstring.


def _wait_for_a_course_cell() -> None:
    from typing import Any

    from IPython.core.getipython import get_ipython

    shell: Any = get_ipython()

    def wake(lines: list[str]) -> list[str]:
        if lines and lines[0].startswith(("# Check:", "# Debug:", "%%demo", "%%reset_answer")):
            import os
            from pathlib import Path

            import flashcourse
            from flashcourse.frontend import languages

            if "demo" not in shell.magics_manager.magics["cell"]:
                flashcourse.begin(languages.of_file(Path(os.environ.get("JPY_SESSION_NAME", ""))))
        return lines

    shell.input_transformers_cleanup.append(wake)


_wait_for_a_course_cell()
del _wait_for_a_course_cell
