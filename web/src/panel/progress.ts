// Every exercise by name, with its state and its points.

import { button, fill, h, onClick } from "./dom.js";
import { t } from "./labels.js";
import type { Lesson, Progress, Standing } from "./types.js";
import { sign } from "./verdicts.js";

export type Reach = (lesson: Lesson, exercise?: string) => void;

function score(standings: Standing[]): { earned: number; points: number } {
  const sum = (field: "earned" | "points") => Number(standings.reduce((all, each) => all + each[field], 0).toFixed(6));
  return { earned: sum("earned"), points: sum("points") };
}

function fraction(standings: Standing[]): HTMLElement {
  const { earned, points } = score(standings);
  const unknown = standings.some((each) => each.state === "unchecked");
  return h("span", { class: "fc-points" }, points ? `${unknown ? "…" : earned} / ${points}` : t("drill"));
}

function routeName(route: string): string {
  const names = { "The core": t("The core"), Kernels: t("Kernels"), Scale: t("Scale"), Descendants: t("Descendants") };
  return Object.entries(names).find(([english]) => english === route)?.[1] ?? t("More");
}

function lessonView(lesson: Lesson, reach: Reach): HTMLElement {
  const link = (label: Node | string, exercise?: string) => {
    const element = h("a", { href: lesson.file ?? "", "data-place": `${lesson.name} ${exercise ?? ""}` }, label);
    onClick(element, () => {
      reach(lesson, exercise);
    });
    return element;
  };
  const problem = lesson.problem || (lesson.file === null && t("Not in this folder."));
  const rows = (lesson.file === null ? [] : lesson.exercises).map((each) =>
    h("li", { "data-state": each.state }, sign(each.state), link(h("code", { title: each.name }, each.name), each.name), fraction([each])),
  );
  return h(
    "section",
    { class: "fc-lesson", "data-lesson": lesson.name },
    h("div", { class: "fc-title" }, lesson.file === null ? lesson.title : link(lesson.title), rows.length > 0 && fraction(lesson.exercises)),
    h("div", { class: "fc-quiet" }, [lesson.time, lesson.untranslated && t("in English")].filter(Boolean).join(" · ")),
    problem && h("div", { class: "fc-problem" }, problem),
    h("ul", {}, ...rows),
  );
}

/** Draw into `node`, and leave the keyboard's focus where it was. */
export function drawProgress(node: HTMLElement, { lessons, resume }: Progress, reach: Reach): void {
  const focused = node.querySelector<HTMLElement>(":focus")?.dataset.place;
  const all = lessons.flatMap((lesson) => lesson.exercises);
  const sums = score(all);
  const next = lessons.find((lesson) => lesson.name === resume?.lesson);
  const begun = all.some((each) => each.state !== "not started");
  const onward =
    next &&
    button(
      begun ? t("Continue where I stopped") : t("Start the course"),
      () => {
        reach(next, begun ? resume?.exercise : undefined);
      },
      true,
    );
  onward?.setAttribute("data-place", "onward");
  const routes = [...new Set(lessons.map((lesson) => lesson.route))].map((route) =>
    h(
      "div",
      {},
      h("div", { class: "fc-route", role: "heading", "aria-level": "2" }, routeName(route)),
      h("div", { class: "fc-lessons" }, ...lessons.filter((each) => each.route === route).map((each) => lessonView(each, reach))),
    ),
  );
  node.classList.add("fc", "fc-progress");
  fill(
    node,
    h("div", { class: "fc-bar" }, onward, h("span", { class: "fc-status" }, t("{earned} of {points} points", sums))),
    h("progress", { value: String(sums.earned), max: String(sums.points || 1), "aria-label": t("Progress") }),
    ...routes,
  );
  [...node.querySelectorAll<HTMLElement>("[data-place]")].find((each) => each.dataset.place === focused)?.focus();
}
