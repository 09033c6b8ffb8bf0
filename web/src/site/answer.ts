// One exercise's panel, joined to its editor.

import { debugCell } from "../panel/debugging.js";
import { h } from "../panel/dom.js";
import { type ExerciseHost, ExercisePanel, type Kept } from "../panel/exercise.js";
import { language, t } from "../panel/labels.js";
import { markLines } from "../panel/marking.js";
import type { Line, Mark, PanelEvent, Slot } from "../panel/types.js";
import { withAnswers } from "./download.js";
import type { Python, PythonEvent } from "./python.js";
import { Scratch } from "./scratch.js";
import { AnswerSheet } from "./sheet.js";
import type { Content, Task } from "./types.js";
import type { KeptWork } from "./work.js";

export interface OpenLesson {
  content: Content;
  work: KeptWork;
  python: Python;
  /** Some code or verdict has changed. */
  changed(): void;
}

/** For the course's prose, which the build has made into HTML. Never for the reader's text. */
export function render(html: string): HTMLElement {
  const node = h("div");
  node.innerHTML = html;
  return node;
}

export class PageAnswer implements ExerciseHost {
  readonly parts: HTMLElement[];
  readonly render = render;
  readonly kept: Slot<Kept>;
  private readonly sheet: AnswerSheet;
  private readonly panel: ExercisePanel;
  private readonly pads = new Map<string, Scratch>();
  private readonly shelf = h("div");

  constructor(
    exercise: Content["exercises"][number],
    private readonly task: Task,
    private readonly lesson: OpenLesson,
  ) {
    const { name } = task;
    this.kept = lesson.work.store.slot(lesson.work.key("panel", name));
    this.panel = new ExercisePanel(exercise, this);
    this.sheet = new AnswerSheet(lesson.work, name, {
      label: t("Your code for {name}", { name }),
      keys: { "Mod-Enter": () => this.panel.check(), "Shift-Enter": () => this.panel.run() },
      edited: () => {
        this.panel.edited();
        lesson.changed();
      },
    });
    this.sheet.view.contentDOM.addEventListener("focus", () => {
      lesson.python.start();
    });
    this.pad("", t("Try your own lines"), exercise.example);
    this.parts = [this.sheet.view.dom, this.panel.node, this.shelf, this.sheet.versions];
  }

  refresh(): void {
    const { work } = this.lesson;
    this.sheet.refresh();
    this.panel.update(work.basis(this.task), work.marks(this.task));
  }

  source(): string {
    return this.sheet.source;
  }

  replace(source: string): Promise<void> {
    this.sheet.replace(source);
    return Promise.resolve();
  }

  async *ask(action: "check" | "run", signal: AbortSignal, source = ""): AsyncGenerator<PanelEvent> {
    const { content, work, python } = this.lesson;
    this.refresh();
    const basis = work.basis(this.task);
    const request = { action, exercise: this.task.name, cells: withAnswers(content, work).cells, source, language: language() };
    const marks: Mark[] = [];
    if (action === "check") yield { basis };
    for await (const event of this.namingCells(python.ask(request, signal), signal)) {
      if (event.mark) marks.push(event.mark);
      if (event.notes) {
        work.keepMarks(this.task, basis, marks);
        this.lesson.changed();
      }
      yield event;
    }
  }

  mark(lines: Line[]): void {
    markLines(this.sheet.view, lines);
  }

  debug(test: string): void {
    const pad = this.pads.get(test) ?? this.pad(test, t("Debug {test}", { test }), debugCell(this.task.name, test));
    pad.node.open = true;
    pad.node.querySelector("summary")?.focus();
    pad.node.scrollIntoView({ block: "center" });
    void pad.run();
  }

  /** The cells that an answer uses run first, and an endless loop may be in any of them. */
  private async *namingCells(events: AsyncIterable<PythonEvent>, signal: AbortSignal): AsyncGenerator<PanelEvent> {
    let name = "";
    try {
      for await (const event of events) {
        name = event.cell && event.cell !== this.task.name ? event.cell : "";
        yield name ? { status: t("Running the cell of {name}, which this answer uses…", { name }) } : event;
      }
    } catch (error) {
      if (!signal.aborted || !name) throw error;
      yield { problem: t("The cell of {name} was still running. Look there for an endless loop.", { name }) };
    }
  }

  private pad(id: string, label: string, source: string): Scratch {
    const { work } = this.lesson;
    const kept = work.store.slot<string>(work.key("scratch", `${this.task.name}/${id}`));
    const pad = new Scratch(label, source, kept, (lines, signal) => this.ask("run", signal, lines));
    this.pads.set(id, pad);
    this.shelf.prepend(pad.node);
    return pad;
  }
}
