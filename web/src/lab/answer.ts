// One exercise's panel, joined to its cells.

import { type Cell, CodeCell } from "@jupyterlab/cells";
import { CodeMirrorEditor } from "@jupyterlab/codemirror";
import { debugCell } from "../panel/debugging.js";
import { button } from "../panel/dom.js";
import { type ExerciseHost, ExercisePanel, type Kept } from "../panel/exercise.js";
import { t } from "../panel/labels.js";
import { markLines } from "../panel/marking.js";
import type { Line, PanelEvent, Render, Slot } from "../panel/types.js";
import { type OpenNotebook, sourceOf } from "./notebook.js";
import type { KnownExercise } from "./server.js";

/** An exercise's cells, as the latest outline found them. */
export interface Places {
  own: Cell | undefined;
  /** Whose definition counts. */
  graded: Cell | undefined;
  given: Cell[];
  needs: Cell[];
  tests: Cell[];
}

export class Answer implements ExerciseHost {
  readonly panel: ExercisePanel;
  readonly render: Render;
  readonly kept: Slot<Kept>;
  private marked = new Set<Cell>();
  /** The check cells whose outputs, present or to come, are about code that has changed. */
  private readonly outdated = new WeakSet<Cell>();

  constructor(
    private readonly exercise: KnownExercise,
    public places: Places,
    private readonly notebook: OpenNotebook,
  ) {
    this.render = notebook.render;
    this.kept = notebook.slot(() => this.anchor, "kept");
    this.panel = new ExercisePanel(exercise, this);
  }

  /** The cell that the panel is under. Without an answer cell, Reset is there to make one. */
  get anchor(): Cell | undefined {
    return [this.places.own, ...this.places.tests].find((cell) => cell && !cell.isDisposed);
  }

  moveTo(places: Places): void {
    const { own, graded } = (this.places = places);
    const words = t("Another cell defines {name}. That one is checked and graded, not this one.", { name: this.exercise.name });
    if (!graded || !own || graded === own) this.panel.warn();
    else this.panel.warn(words, " ", button(t("Go to that cell"), () => this.notebook.goTo(graded)));
  }

  edited(): void {
    this.panel.edited();
    this.outdate(this.places.tests);
  }

  /** A tick that these check cells printed is no longer about the code on the screen. */
  outdate(tests: Cell[]): void {
    for (const cell of tests) {
      this.outdated.add(cell);
      this.clearIfOutdated(cell);
    }
  }

  testBegins(cell: Cell): void {
    this.outdated.delete(cell);
  }

  clearIfOutdated(cell: Cell): void {
    const hasOutput = cell instanceof CodeCell && !cell.isDisposed && cell.model.outputs.length > 0;
    if (hasOutput && this.outdated.has(cell)) cell.model.clearExecution();
  }

  source(): string {
    return this.places.own?.isDisposed === false ? sourceOf(this.places.own) : "";
  }

  async replace(source: string): Promise<void> {
    const { notebook, anchor } = this;
    const { name, starter } = this.exercise;
    const old = this.source();
    if (![starter.trim(), ""].includes(old.trim())) await notebook.server.keepCopy({ ...notebook.place, exercise: name, source: old });
    if (this.source() !== old) throw new Error(t("Your code has just changed, so it was not replaced. Try again."));
    if (anchor && anchor === this.places.own) {
      anchor.model.sharedModel.setSource(source);
      if (anchor instanceof CodeCell) anchor.model.clearExecution();
    } else if (anchor) {
      this.places.own = notebook.insertCode(notebook.cells.indexOf(anchor), source);
    }
    notebook.kernel.forget(name);
  }

  async *ask(action: "check" | "run", signal: AbortSignal): AsyncGenerator<PanelEvent> {
    const { notebook } = this;
    const cells = notebook.cells;
    const sources = cells.map(sourceOf);
    void notebook.kernel.setUp(this.places.given);
    for await (const event of notebook.server.events(notebook.request({ action, exercise: this.exercise.name }), signal)) {
      // Only code that is known to end, and to leave Python alive, goes to the kernel unasked.
      const sound = cells.filter((cell, i) => event.sound?.includes(i) && !cell.isDisposed && sourceOf(cell) === sources[i]);
      // Running a cell changes its count and its output, which may be after the save below.
      if (event.sound) {
        void notebook.kernel.run(sound).then(() => {
          notebook.save();
        });
      }
      yield event;
    }
    notebook.save();
  }

  mark(lines: Line[]): void {
    const cells = new Set(lines.length ? this.places.needs : []);
    for (const cell of new Set([...this.marked, ...cells])) {
      void cell.ready.then(() => {
        if (cell.isDisposed || !(cell.editor instanceof CodeMirrorEditor)) return;
        markLines(cell.editor.editor, cells.has(cell) ? lines : []);
      });
    }
    this.marked = cells;
  }

  async debug(test: string, signal: AbortSignal): Promise<void> {
    const { notebook, anchor, places } = this;
    const source = debugCell(this.exercise.name, test);
    const [heading = ""] = source.split("\n");
    const old = notebook.cells.find((cell) => sourceOf(cell).startsWith(heading));
    // With this tag, Run All goes on past an error in the cell.
    const cell = old ?? (anchor && notebook.insertCode(notebook.cells.indexOf(anchor) + 1, source, { tags: ["raises-exception"] }));
    if (!cell) return;
    void notebook.goTo(cell);
    await notebook.kernel.debug(places.given, [...places.needs, cell], signal);
  }
}
