// Give a lesson's page its editors, panels, quizzes and pictures.

import { button, fill, h } from "../panel/dom.js";
import { t } from "../panel/labels.js";
import { predictView, setVeil } from "../panel/predict.js";
import { QuizView, quizScore } from "../panel/quiz.js";
import type { Slot } from "../panel/types.js";
import { drawPicture } from "../pictures/index.js";
import { PageAnswer, type OpenLesson, render } from "./answer.js";
import { scratchNotes } from "./download.js";
import { type Given, replySlot, strayReplies } from "./replies.js";
import { AnswerSheet } from "./sheet.js";

interface Live {
  refresh(): void;
}

function cell(at: number | null): HTMLElement | null {
  return document.querySelector(`[data-cell="${at ?? ""}"]`);
}

function answers(lesson: OpenLesson): Live[] {
  return lesson.content.exercises.flatMap((exercise) => {
    const task = lesson.work.chapter.tasks.find((each) => each.name === exercise.name);
    if (!task?.runs) return [];
    const answer = new PageAnswer(exercise, task, lesson);
    cell(exercise.cell)?.querySelector(".starter")?.replaceWith(...answer.parts);
    return [answer];
  });
}

/** Written questions, and answers that came in a notebook but cannot be run here. */
function unchecked(lesson: OpenLesson): Live[] {
  const { work } = lesson;
  return [...document.querySelectorAll<HTMLElement>("[data-unchecked]")].map((place) => {
    const name = place.dataset.unchecked ?? "";
    const edited = () => {
      lesson.changed();
    };
    let sheet: AnswerSheet | undefined;
    const refresh = () => {
      if (!sheet && (work.chapter.written.includes(name) || work.written(name) !== undefined)) {
        sheet = new AnswerSheet(work, name, { label: t("Your answer to {name}", { name }), isProse: "prose" in place.dataset, edited });
        place.querySelector(".starter")?.replaceWith(sheet.view.dom, sheet.versions);
      }
      sheet?.refresh();
    };
    return { refresh };
  });
}

/** A view is drawn anew when an opened notebook, or another tab, has changed its reply. */
function questions({ content, work }: OpenLesson): Live {
  const stored = () => JSON.stringify(work.chapter.questions.map((each) => replySlot(work, each).get()));
  let drawn = "";
  const slot = <T extends Given>(at: number): Slot<T> => {
    const question = work.chapter.questions.find((each) => each.cell === at);
    const kept = question && replySlot(work, question, content.asked[question.key]);
    return {
      get: () => kept?.get() as T | undefined,
      set: (value) => {
        kept?.set(value);
        drawn = stored();
      },
    };
  };
  const refresh = () => {
    if (drawn === stored()) return;
    drawn = stored();
    const views = content.quizzes.map((quiz) => {
      const view = new QuizView(quiz, render, slot(quiz.cell));
      cell(quiz.cell)?.replaceChildren(view.node);
      return view;
    });
    views.at(-1)?.node.after(quizScore(views));
    for (const old of document.querySelectorAll(".fc-predict")) old.remove();
    for (const { cell: at, demo, prose } of content.predictions) {
      const veil = (hidden: boolean) => {
        for (const telling of [cell(demo), cell(prose)]) if (telling) setVeil(telling, hidden);
      };
      cell(at)?.after(predictView(slot(at), veil));
    }
  };
  return { refresh };
}

function verbatim(text: string): HTMLElement {
  return h("pre", { tabindex: "0" }, text);
}

function orphans({ content, work }: OpenLesson): void {
  const answers = work.orphans().flatMap((name) => [h("code", {}, name), verbatim(work.source(name))]);
  answers.push(...strayReplies(work, content).map(verbatim));
  const place = document.querySelector("#orphans");
  if (!place || !answers.length) return;
  fill(place, h("div", { class: "notice" }, h("p", {}, t("This version of the lesson no longer asks for these. Your answers were:")), ...answers));
}

function notes(lesson: OpenLesson): Live {
  const { content, work } = lesson;
  let drawn = "[]";
  const refresh = () => {
    const place = document.querySelector("#notes");
    const shownAbove = scratchNotes(content, work).map((each) => each.source);
    const kept = work.notes().filter((note) => !shownAbove.includes(note.source));
    if (!place || drawn === JSON.stringify(kept)) return;
    drawn = JSON.stringify(kept);
    const rows = kept.map((note) => {
      const remove = button(t("Delete this cell"), () => {
        work.removeNote(note);
        lesson.changed();
      });
      return h("div", {}, verbatim(note.source), remove);
    });
    const about = t("These came in a notebook that you opened. They are not run here, and “Download notebook” puts them back in their places.");
    fill(place, ...(rows.length ? [h("h2", {}, t("Your other cells")), h("p", { class: "aside" }, about), ...rows] : []));
  };
  return { refresh };
}

/** Returns the parts that show stored work. */
export function enliven(lesson: OpenLesson): Live[] {
  for (const { cell: at, ...picture } of lesson.content.pictures) cell(at)?.replaceChildren(drawPicture(picture));
  orphans(lesson);
  return [...answers(lesson), ...unchecked(lesson), questions(lesson), notes(lesson)];
}
