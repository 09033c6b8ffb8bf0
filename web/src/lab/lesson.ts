// Give an open notebook its panels, quizzes and pictures, and keep them true as it changes.

import type { Cell } from "@jupyterlab/cells";
import { Debouncer } from "@lumino/polling";
import { h } from "../panel/dom.js";
import { watchTerms } from "../panel/glossary.js";
import { setLabels } from "../panel/labels.js";
import { predictView, setVeil } from "../panel/predict.js";
import { QuizView, quizScore } from "../panel/quiz.js";
import type { Outline } from "../panel/types.js";
import { drawPicture } from "../pictures/index.js";
import { Answer } from "./answer.js";
import { watchForRealChanges } from "./clean.js";
import { Mounts, type Wish } from "./mounts.js";
import { type OpenNotebook, sourceOf } from "./notebook.js";
import type { KnownExercise } from "./server.js";

type Plan = Outline<KnownExercise>;

const identities = new WeakMap<Cell, number>();
let cellsSeen = 0;

/** A cell that is moved keeps its id, but gets a new widget. */
function identity(cell: Cell): number {
  const number = identities.get(cell) ?? ++cellsSeen;
  identities.set(cell, number);
  return number;
}

export class LessonView {
  readonly ready: Promise<void>;
  readonly answers = new Map<string, Answer>();
  labels: Record<string, string> = {};
  /** Whether it is a lesson or the start page. */
  isOfTheCourse = false;
  private readonly mounts = new Mounts();
  private readonly later = new Debouncer(() => void this.refresh(), 300);
  private sources = new Map<Cell, string>();
  private revision = 0;
  /** For each check cell, the revision at which it was last run. */
  private readonly testedAt = new WeakMap<Cell, number>();
  private readonly bases = new Map<string, string>();
  private stopTerms: (() => void) | undefined;

  constructor(
    readonly notebook: OpenNotebook,
    private readonly progress: () => HTMLElement,
  ) {
    const { panel } = notebook;
    this.ready = panel.context.ready.then(async () => {
      this.notice();
      const stayClean = watchForRealChanges(panel.context);
      const changed = () => {
        if (this.notice()) void this.later.invoke();
      };
      panel.content.modelContentChanged.connect(changed);
      panel.model?.cells.changed.connect(changed);
      await this.refresh();
      if (this.isOfTheCourse) stayClean();
    });
    panel.disposed.connect(() => {
      this.later.dispose();
      this.stopTerms?.();
      for (const answer of this.answers.values()) answer.panel.dispose();
    });
  }

  /** The exercise that the cursor is in, or below. */
  get current(): Answer | undefined {
    const { cells, panel } = this.notebook;
    const above = cells.slice(0, panel.content.activeCellIndex + 1).reverse();
    return above.flatMap((cell) => [...this.answers.values()].filter((answer) => answer.anchor === cell))[0];
  }

  async reach(exercise: string): Promise<void> {
    await Promise.all([this.ready, this.notebook.panel.revealed]);
    const cell = this.answers.get(exercise)?.anchor;
    if (cell) await this.notebook.goTo(cell);
  }

  /** Verdicts may have been filed by somebody else, such as the side panel. */
  lookForVerdicts(): void {
    if (this.answers.size) void this.later.invoke();
  }

  /** The kernel is shown the notebook, so that it will not check code that has changed since it ran. */
  cellBegins(cell: Cell): void {
    if (!this.answers.size || !/^# (Check|Debug):/.test(sourceOf(cell))) return;
    this.notebook.kernel.show(this.notebook.request());
    this.testedAt.set(cell, this.revision);
    this.testedBy(cell)?.testBegins(cell);
  }

  /** The side panel tells of the saved file. */
  cellEnds(cell: Cell): void {
    const answer = this.testedBy(cell);
    answer?.clearIfOutdated(cell);
    if (answer) this.notebook.save();
  }

  private testedBy(cell: Cell): Answer | undefined {
    return [...this.answers.values()].find((answer) => answer.places.tests.includes(cell));
  }

  /** Returns whether any cell's text or place has changed. */
  private notice(): boolean {
    const before = this.sources;
    const now = (this.sources = new Map(this.notebook.cells.map((cell) => [cell, sourceOf(cell)])));
    const order = [...before.keys()];
    if (now.size === before.size && [...now].every(([cell, text], i) => order[i] === cell && before.get(cell) === text)) {
      return false;
    }
    this.revision += 1;
    for (const answer of this.answers.values()) {
      const { own, needs } = answer.places;
      if ([own, ...needs].some((cell) => cell && before.get(cell) !== now.get(cell))) answer.edited();
    }
    return true;
  }

  private async refresh(): Promise<void> {
    const { notebook, revision } = this;
    const cells = notebook.cells;
    const reply = await notebook.server.outline(notebook.request()).catch(console.warn);
    if (!reply || notebook.panel.isDisposed) return;
    if (revision !== this.revision) return this.refresh();
    setLabels((this.labels = reply.labels));
    const { outline } = reply;
    const map = cells.filter((cell) => cell.model.type === "code" && /^start_page\.show\(.*\)\s*$/m.test(sourceOf(cell)));
    const wishes: Wish[] = map.map((cell) => ({ key: "progress", cell, className: "fc-replaced", view: this.progress }));
    if (outline) {
      wishes.push(...this.exercises(outline, cells), ...this.quizzes(outline, cells), ...this.guesses(outline, cells));
      for (const { cell: at, ...picture } of outline.pictures) {
        const cell = cells[at];
        if (cell) wishes.push({ key: JSON.stringify(picture), cell, className: "fc-replaced", view: () => drawPicture(picture) });
      }
      this.stopTerms ??= watchTerms(notebook.panel.content.node);
    }
    this.isOfTheCourse = wishes.length > 0;
    this.mounts.set(wishes);
  }

  private exercises(outline: Plan, cells: Cell[]): Wish[] {
    const at = (places: (number | null)[]) => places.flatMap((place) => cells[place ?? -1] ?? []);
    return outline.exercises.flatMap((exercise) => {
      const { name, basis, marks } = exercise;
      const [own, graded] = [at([exercise.cell])[0], at([exercise.graded ?? null])[0]];
      const places = { own, graded, given: at(outline.given), needs: at(exercise.needs), tests: at(exercise.testCells) };
      const answer = this.answers.get(name) ?? new Answer(exercise, places, this.notebook);
      this.answers.set(name, answer);
      answer.moveTo(places);
      // A cell that the answer did not use may have come to matter, which no edit of its own cells shows.
      if (basis !== (this.bases.get(name) ?? basis)) answer.outdate(places.tests.filter((cell) => this.testedAt.get(cell) !== this.revision));
      this.bases.set(name, basis);
      answer.panel.update(basis, marks);
      if (!answer.anchor) return [];
      return [
        { key: name, cell: answer.anchor, view: () => answer.panel.node },
        ...places.tests.map((cell) => ({ key: "test", cell, className: "fc-check" })),
        ...at(exercise.hintCells).map((cell) => ({ key: "hints", cell, className: "fc-replaced" })),
      ];
    });
  }

  /** They share a score, so they are drawn anew together. */
  private quizzes(outline: Plan, cells: Cell[]): Wish[] {
    const found = outline.quizzes.flatMap(({ cell: at, ...quiz }) => (cells[at] ? [{ cell: cells[at], quiz }] : []));
    const key = JSON.stringify(found.map(({ cell, quiz }) => [identity(cell), quiz]));
    let views: QuizView[] | undefined;
    return found.map(({ cell }, i) => ({
      key,
      cell,
      className: "fc-replaced",
      view: () => {
        views ??= found.map((each) => new QuizView(each.quiz, this.notebook.render, this.notebook.slot(() => each.cell, "reply")));
        return h("div", {}, views[i]?.node, i === found.length - 1 && quizScore(views));
      },
    }));
  }

  private guesses(outline: Plan, cells: Cell[]): Wish[] {
    return outline.predictions.flatMap(({ cell: at, demo, prose }) => {
      const cell = cells[at];
      const telling = [demo, prose].flatMap((place) => cells[place ?? -1] ?? []);
      const veil = (hidden: boolean) => {
        for (const each of telling) setVeil(each.node, hidden);
      };
      const gone = () => {
        veil(false);
      };
      const view = () => predictView(this.notebook.slot(() => cell, "guess"), veil);
      return cell ? [{ key: `guess ${telling.map(identity).join()}`, cell, view, gone }] : [];
    });
  }
}
