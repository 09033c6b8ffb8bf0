// Quizzes: one choice, several, or a typed number.

import { button, fill, h, legible, onEnter, skin } from "./dom.js";
import { t } from "./labels.js";
import { isNear, meanings } from "./numbers.js";
import type { Option, Quiz, Render, Slot } from "./types.js";
import { sign } from "./verdicts.js";

export interface Reply {
  /** The positions of the options, or the text of a number. */
  given: number[] | string;
  rightAtFirst: boolean;
}

interface Judgement {
  right: boolean;
  /** The options whose reasons apply. */
  matched: Option[];
}

function judge(quiz: Quiz, given: Reply["given"]): Judgement {
  if (typeof given !== "string") {
    const matched = quiz.options.filter((_, i) => given.includes(i));
    return { right: quiz.options.every((option) => option.right === matched.includes(option)), matched };
  }
  const typed = meanings(given, quiz.unit);
  const size = Math.abs(quiz.options.find((option) => option.right)?.value ?? 0);
  // A known mistake is recognised to as many digits as the right answer.
  const near = quiz.options.filter(({ value }) => {
    const within = size && value ? (quiz.within * Math.abs(value)) / size : quiz.within;
    return value !== null && typed.some((number) => isNear(number, value, within));
  });
  const right = near.filter((option) => option.right);
  return { right: right.length > 0, matched: right.length ? right : near.slice(0, 1) };
}

let groups = 0;

export class QuizView {
  readonly node: HTMLElement;
  /** Called after each answer. */
  answered: () => void = () => undefined;
  private readonly inputs: HTMLInputElement[];
  private readonly verdict = h("div", { class: "fc-verdict", role: "status" });

  constructor(
    private readonly quiz: Quiz,
    private readonly render: Render,
    readonly reply: Slot<Reply>,
  ) {
    const name = `fc-quiz-${++groups}`;
    const type = quiz.kind === "single" ? "radio" : "checkbox";
    const question = render(quiz.question);
    question.id = `${name}-question`;
    const number = { type: "text", inputmode: "decimal", size: "10", class: skin.input, "aria-label": t("Your number") };
    this.inputs = quiz.kind === "number" ? [h("input", number)] : quiz.options.map(() => h("input", { type, name }));
    const labels = this.inputs.map((input, i) =>
      h("label", { class: "fc-option" }, input, h("span", {}, ...legible(quiz.kind === "number" ? quiz.unit : (quiz.options[i]?.label ?? "")))),
    );
    const submit = () => {
      this.submit();
    };
    this.node = h(
      "section",
      { class: "fc fc-quiz", role: "group", "aria-labelledby": question.id },
      question,
      quiz.kind === "multiple" && h("div", { class: "fc-quiet" }, t("Choose all that apply.")),
      ...labels,
      h("div", { class: "fc-bar" }, button(t("Answer"), submit, true)),
      this.verdict,
    );
    onEnter(this.node, submit);
    this.node.addEventListener("input", () => {
      fill(this.verdict);
      this.node.dataset.state = "";
    });
    const given = reply.get()?.given;
    if (given === undefined || (typeof given === "string") !== (quiz.kind === "number")) return;
    this.inputs.forEach((input, i) => {
      if (typeof given === "string") input.value = given;
      else input.checked = given.includes(i);
    });
    this.show(judge(quiz, given));
  }

  private submit(): void {
    const { quiz, inputs } = this;
    const given = quiz.kind === "number" ? (inputs[0]?.value ?? "") : inputs.flatMap((input, i) => (input.checked ? [i] : []));
    if (typeof given === "string" ? !meanings(given, quiz.unit).length : !given.length) {
      const number = quiz.unit ? t("Type a number of {unit}, such as 2.5.", { unit: quiz.unit }) : t("Type a number, such as 2.5.");
      fill(this.verdict, typeof given === "string" ? number : t("Choose an answer first."));
      return;
    }
    const judgement = judge(quiz, given);
    this.reply.set({ given, rightAtFirst: this.reply.get()?.rightAtFirst ?? judgement.right });
    this.show(judgement);
    this.answered();
  }

  private reason(option: Option, named: boolean): HTMLElement {
    const name = named && h("b", {}, sign(option.right ? "passed" : "failed"), ...legible(` ${option.label}`));
    return h("div", { class: "fc-reason" }, name, this.render(option.reason));
  }

  private show({ right, matched }: Judgement): void {
    const { kind, options } = this.quiz;
    const partly = !right && kind === "multiple" && matched.every((option) => option.right);
    const words = right ? t("Right.") : partly ? t("So far so good, but something is missing.") : t("No. Try again.");
    const others = options.filter((option) => !matched.includes(option));
    const title = !right ? t("Show the answer") : kind === "number" ? t("Common mistakes") : t("Why not the others?");
    this.node.dataset.state = right ? "passed" : "failed";
    fill(
      this.verdict,
      h("b", {}, sign(right ? "passed" : "failed"), ` ${words}`),
      ...matched.map((option) => this.reason(option, kind === "multiple" || (kind === "number" && right))),
      others.length > 0 && h("details", {}, h("summary", {}, title), ...others.map((option) => this.reason(option, true))),
    );
  }
}

/** A line that keeps the score of a lesson's quizzes. */
export function quizScore(views: QuizView[]): HTMLElement {
  const node = h("p", { class: "fc fc-score", role: "status" });
  const draw = () => {
    const replies = views.flatMap((view) => view.reply.get() ?? []);
    const right = replies.filter((reply) => reply.rightAtFirst).length;
    const values = { right, answered: replies.length, count: views.length };
    fill(node, t("Score: {right} of {count} right at the first try. Answered: {answered}.", values));
  };
  for (const view of views) view.answered = draw;
  draw();
  return node;
}
