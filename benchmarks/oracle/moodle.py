"""Moodle, in several languages.

The wording is in the manner of its language packs, and is no exact copy: a site may reword them.
The grader's own lists of words have no Dutch.
"""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from babel.dates import format_datetime
from babel.numbers import format_decimal

from benchmarks.oracle.platforms import Column, Download, Platform, Rows, write_csv
from benchmarks.oracle.world import Files, Student, Upload, Week


class Language(NamedTuple):
    headings: str
    participant: str
    nothing: str
    submitted: str
    draft: str
    late: str
    extension: str
    graded: str
    units: str
    """Singular and plural of day, hour and minute."""
    date: str


LANGUAGES = {
    "en": Language(
        "Identifier|Full name|Email address|Status|Grade|Maximum grade|Grade can be changed"
        "|Last modified (submission)|Last modified (grade)|Feedback comments",
        *("Participant {}", "No submission", "Submitted for grading", "Draft (not submitted)"),
        *("{} late", "Extension granted until: {}", "Graded"),
        *("day days hour hours min mins", "EEEE, d MMMM y, h:mm a"),
    ),
    "de": Language(
        "ID|Vollständiger Name|E-Mail-Adresse|Status|Bewertung|Bestwertung"
        "|Bewertung kann geändert werden|Zuletzt geändert (Abgabe)|Zuletzt geändert (Bewertung)"
        "|Feedback als Kommentar",
        *("Teilnehmer/in{}", "Keine Abgabe", "Zur Bewertung abgegeben", "Entwurf (nicht abgegeben)"),
        *("{} später", "Erweiterung der Abgabe möglich bis: {}", "Bewertet"),
        *("Tag Tage Stunde Stunden Minute Minuten", "EEEE, d. MMMM y, HH:mm"),
    ),
    "fr": Language(
        "Identifiant|Nom complet|Adresse de courriel|Statut|Note|Note maximale"
        "|La note peut être modifiée|Dernière modification (travail remis)"
        "|Dernière modification (note)|Feedback par commentaires",
        *("Participant {}", "Pas de travail remis", "Remis pour évaluation", "Brouillon (non remis)"),
        *("En retard de {}", "Prolongation accordée jusqu’au {}", "Noté"),
        *("jour jours heure heures min min", "EEEE d MMMM y, HH:mm"),
    ),
    "es": Language(
        "Identificador|Nombre completo|Dirección de correo|Estado|Calificación|Calificación máxima"
        "|La calificación puede ser cambiada|Última modificación (entrega)"
        "|Última modificación (calificación)|Comentarios de retroalimentación",
        *("Participante{}", "Sin entrega", "Enviado para calificar", "Borrador (no enviado)"),
        *("{} después", "Plazo ampliado hasta: {}", "Calificado"),
        *("día días hora horas minuto minutos", "EEEE, d 'de' MMMM 'de' y, HH:mm"),
    ),
    "nl": Language(
        "Identificatie|Volledige naam|E-mailadres|Status|Cijfer|Maximum cijfer"
        "|Cijfer kan gewijzigd worden|Laatst gewijzigd (inzending)|Laatst gewijzigd (cijfer)"
        "|Feedback commentaar",
        *("Deelnemer {}", "Geen inzending", "Ingestuurd om te beoordelen", "Concept (niet ingestuurd)"),
        *("{} te laat", "Verlenging toegestaan tot: {}", "Beoordeeld"),
        *("dag dagen uur uren minuut minuten", "EEEE, d MMMM y, HH:mm"),
    ),
}  # fmt: skip


class Moodle(Platform):
    name = export_format = "moodle"
    scales = skips_empty_cells = True
    takes_excuses = False
    language = "en"

    def _participant(self, week: Week, student: Student) -> int:
        """Each assignment numbers the class anew."""
        return 1000 * week.number + (7 * student.number + week.number) % 997

    def named(self, week: Week, upload: Upload, files: Files) -> Files:
        who = upload.sender
        folder = f"{who.name}_{self._participant(week, who)}_assignsubmission_file"
        return {f"{folder}/{name}": content for name, content in files.items()}

    def download(
        self, path: Path, week: Week, now: timedelta, files_of: Callable[[Upload], Files]
    ) -> Download:
        download = super().download(path, week, now, files_of)
        rows = self._worksheet(Column("", [week], 100), now)
        download.worksheet = write_csv(path.with_suffix(".csv"), rows)
        return download

    def template(self, column: Column) -> Rows:
        return self._worksheet(column, column.weeks[0].downloads[-1])

    def grade_place(self, header: list[str], column: Column) -> int:
        return 4

    def _worksheet(self, column: Column, now: timedelta) -> Rows:
        words, (week,) = LANGUAGES[self.language], column.weeks
        uploads = {upload.sender: upload for upload in self.visible(week, now)}
        rows = [words.headings.split("|")]
        for student in self.term.students:
            upload, grade = uploads.get(student), column.grades.get(student)
            rows.append(
                [
                    words.participant.format(self._participant(week, student)),
                    *(student.name, student.email, self._status(week, student, upload, grade)),
                    *(self._number(grade), self._number(column.possible), "Yes"),
                    *(self._date(week, upload.after_due) if upload else "-", "-", ""),
                ]
            )
        return rows

    def _status(
        self, week: Week, student: Student, upload: Upload | None, grade: float | None
    ) -> str:
        words, extension = (
            LANGUAGES[self.language],
            week.extensions_in_lms.get(student, timedelta()),
        )
        parts = [
            words.nothing if not upload else words.draft if upload.is_draft else words.submitted
        ]
        if upload and not upload.is_draft and upload.after_due > extension:
            parts.append(words.late.format(self._length(upload.after_due - extension)))
        if grade is not None:
            parts.append(words.graded)
        if extension:
            parts.append(words.extension.format(self._date(week, extension)))
        return " - ".join(parts)

    def _length(self, length: timedelta) -> str:
        """In its largest unit and the next."""
        names = LANGUAGES[self.language].units.split()
        amounts = (length.days, length.seconds // 3600, length.seconds // 60 % 60)
        parts = [f"{n} {names[2 * i + (n != 1)]}" if n else "" for i, n in enumerate(amounts)]
        first = next(i for i, part in enumerate(parts) if part)
        return " ".join(parts[first : first + 2]).strip()

    def _date(self, week: Week, after_due: timedelta) -> str:
        pattern = LANGUAGES[self.language].date
        return format_datetime(self.local(week, after_due), pattern, locale=self.language)

    def _number(self, value: float | None) -> str:
        return "" if value is None else format_decimal(value, "0.00", locale=self.language)
