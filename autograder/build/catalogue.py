"""`python -m autograder.build.catalogue [LANGUAGE...]`: bring data/*.po up to date with the English.

A language that has no catalogue yet gets an empty one.
"""

import sys

from autograder.publish import catalogue
from autograder.publish.prose import BuildError
from flashcourse.frontend import languages

if __name__ == "__main__":
    try:
        for code in sys.argv[1:] or languages.available():
            print(catalogue.update(code))
    except (BuildError, languages.NoTranslation) as error:
        sys.exit(str(error))
