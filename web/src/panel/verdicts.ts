// Verdicts, drawn.

import { button, h, legible } from "./dom.js";
import { language, t } from "./labels.js";
import type { Mark, Ran, Standing, Test, Verdict } from "./types.js";

const SIGNS = { passed: "✓", failed: "✗", "not started": "○", "not checked here": "?", unchecked: "…" };

export function stateName(state: Standing["state"]): string {
  return {
    passed: t("passed"),
    failed: t("failed"),
    "not started": t("not started"),
    "not checked here": t("not checked here"),
    unchecked: t("not checked yet"),
  }[state];
}

export function sign(state: Standing["state"]): HTMLElement {
  const name = stateName(state);
  return h("span", { class: "fc-sign", "data-state": state, role: "img", "aria-label": name, title: name }, SIGNS[state]);
}

export function total(tests: Test[]): number {
  return Number(tests.reduce((sum, test) => sum + test.points, 0).toFixed(6));
}

export function earned(marks: Mark[]): number {
  return total(marks.filter((mark) => mark.verdict.state === "passed"));
}

/** The checks' messages mark code with backticks. */
function message(text: string): HTMLElement {
  if (text.startsWith("│")) return h("div", { class: "fc-printed" }, text.slice(2));
  const parts = text.split(/`([^`]+)`/).flatMap((part, i) => (i % 2 ? [h("code", {}, part)] : legible(part)));
  return h("div", {}, ...parts);
}

/** Its words in the reader's language, if the lesson has been translated. */
function said(verdict: Verdict): Verdict & { lang: string } {
  const words = verdict.translations?.[language()];
  return { ...verdict, ...words, lang: words ? language() : "en" };
}

function explanation(verdict: Verdict): HTMLElement {
  const { lang, details, lines } = said(verdict);
  const parts = details.map((text) => {
    const source = lines?.find((line) => line.source && text.endsWith(`:  ${line.source}`))?.source;
    return source ? h("div", {}, text.slice(0, -source.length), h("code", {}, source)) : message(text);
  });
  return h("div", { class: "fc-details", lang }, ...parts);
}

function notStarted(): string {
  return t("Not started: replace the TODO with your code, and keep the function's name.");
}

function row(state: Standing["state"], test: Test, ...rest: (HTMLElement | false)[]): HTMLElement {
  const got = state === "passed" ? test.points : state === "failed" || state === "not started" ? 0 : "–";
  return h(
    "li",
    { class: "fc-test", "data-state": state },
    sign(state),
    h("code", { class: "fc-id" }, test.id),
    h("div", { class: "fc-said" }, ...rest),
    h("span", { class: "fc-points" }, test.points > 0 && `${got} / ${test.points}`),
  );
}

export function waitingRow(test: Test, words: string): HTMLElement {
  return row("unchecked", test, h("span", { class: "fc-quiet" }, words));
}

function notesOf({ verdict }: Mark): string[] {
  return said(verdict).evidence?.split("\n") ?? [];
}

function causeOf({ verdict }: Mark): string {
  // Advice alone may fit two different faults, such as two exceptions.
  const lines = verdict.lines?.map((line) => line.source).join() ?? "";
  return `${verdict.state} ${verdict.cause && !lines ? "" : (verdict.rule ?? "")} ${verdict.cause ?? ""} ${lines}`;
}

/** A cause or a note that an earlier test has given is not given again. */
export function markRow(mark: Mark, earlier: Mark[], debug: () => void): HTMLElement {
  const { verdict } = mark;
  if (verdict.state === "passed") {
    const notes = notesOf(mark).filter((note) => !earlier.flatMap(notesOf).includes(note));
    const claims = h("div", { lang: said(verdict).lang }, message(said(verdict).rule?.replaceAll("\n", "; ") ?? ""), h("div", { class: "fc-quiet" }, ...notes.map(message)));
    return row("passed", mark, claims);
  }
  if (verdict.state === "not started") {
    return row(verdict.state, mark, h("div", {}, earlier.length ? stateName(verdict.state) : notStarted()));
  }
  const same = earlier.find((other) => causeOf(other) === causeOf(mark));
  if (same) return row(verdict.state, mark, h("div", {}, t("The same cause as {test}.", { test: same.id })));
  return row(
    verdict.state,
    mark,
    h("div", { class: "fc-rule", lang: said(verdict).lang }, message(said(verdict).rule ?? "")),
    explanation(verdict),
    verdict.state === "failed" && button(t("Debug this case"), debug),
  );
}

function crashView(verdict: Verdict): HTMLElement {
  const rule = h("div", { class: "fc-rule", lang: said(verdict).lang }, sign(verdict.state), ...legible(` ${said(verdict).rule ?? ""}`));
  return h("div", {}, rule, explanation(verdict));
}

export function ranView({ source, printed, value, verdict, cell }: Ran): HTMLElement {
  const shown = `${printed ?? ""}${value === "None" && printed ? "" : (value ?? "")}`.trimEnd();
  const fresh = verdict?.state === "not started";
  return h(
    "div",
    { class: "fc-ran" },
    cell && h("p", { class: "fc-quiet" }, t("Your cell:")),
    cell?.printed && h("pre", { class: "fc-own", tabindex: "0" }, cell.printed.trimEnd()),
    cell?.verdict && crashView(cell.verdict),
    cell && source && h("p", { class: "fc-quiet" }, t("The example:")),
    source ? h("pre", { class: "fc-example", tabindex: "0" }, source) : h("p", {}, t("This exercise has no example. Press Check.")),
    shown && h("pre", { class: "fc-result", tabindex: "0" }, shown),
    fresh && h("p", {}, notStarted()),
    verdict && !fresh && crashView(verdict),
  );
}
