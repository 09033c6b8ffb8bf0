// The reader's work on one lesson, and where it stands.

import type { Mark, Standing } from "../panel/types.js";
import { earned } from "../panel/verdicts.js";
import { bearingOn } from "./dependence.js";
import type { Store } from "./store.js";
import type { Chapter, Note, Task } from "./types.js";

export interface Version {
  time: number;
  source: string;
}

export class KeptWork {
  constructor(
    readonly chapter: Chapter,
    readonly store: Store,
  ) {}

  key(kind: string, name = ""): string {
    return `${this.chapter.name}/${kind}/${name}`;
  }

  /** Undefined while the starter is all that there is, so that a new starter replaces an old one. */
  written(name: string): string | undefined {
    const source = this.store.get(this.key("answer", name));
    return typeof source === "string" ? source : undefined;
  }

  source(name: string): string {
    return this.written(name) ?? this.starter(name);
  }

  write(name: string, source: string): void {
    this.store.set(this.key("answer", name), source === this.starter(name) ? undefined : source);
    this.store.set("latest", { lesson: this.chapter.name, exercise: name });
  }

  /** Answers to what this version of the lesson no longer asks. */
  orphans(): string[] {
    const asked = [...this.chapter.tasks.map((task) => task.name), ...this.chapter.written];
    return this.store.below(this.key("answer")).filter((name) => !asked.includes(name));
  }

  versions(name: string): Version[] {
    const versions = this.store.get(this.key("versions", name));
    return Array.isArray(versions) ? (versions as Version[]) : [];
  }

  /** Keep a version: by default the present answer, which is about to be replaced. */
  shelve(name: string, source = this.written(name)): void {
    if (!source?.trim()) return;
    const others = this.versions(name).filter((version) => version.source !== source);
    this.store.set(this.key("versions", name), [{ time: Date.now(), source }, ...others]);
  }

  /** The cells of an opened notebook that are no answer. */
  notes(): Note[] {
    const notes = this.store.get(this.key("notes"));
    return Array.isArray(notes) ? (notes as Note[]) : [];
  }

  addNote(note: Note): void {
    const notes = this.notes();
    if (notes.every((each) => each.source !== note.source)) this.store.set(this.key("notes"), [...notes, note]);
  }

  removeNote({ source }: Note): void {
    this.store.set(this.key("notes"), this.notes().filter((each) => each.source !== source));
  }

  /** All that the exercise's verdicts depend on. */
  basis({ name, words, digest }: Task): string {
    const answers = new Map(this.chapter.tasks.map((each) => [each.name, this.source(each.name)]));
    return JSON.stringify([digest, ...bearingOn(name, words, answers).map((each) => answers.get(each))]);
  }

  keepMarks(task: Task, basis: string, marks: Mark[]): void {
    this.store.set(this.key("marks", task.name), { basis, marks });
  }

  /** Only if they are about the present code and the present tests. */
  marks(task: Task): Mark[] | undefined {
    const kept = this.store.slot<{ basis: string; marks: Mark[] }>(this.key("marks", task.name)).get();
    return kept?.basis === this.basis(task) ? kept.marks : undefined;
  }

  standings(): Standing[] {
    return this.chapter.tasks
      .filter((task) => task.runs)
      .map((task) => {
        const marks = this.marks(task) ?? [];
        const states = marks.map((mark) => mark.verdict.state);
        const worst = (["failed", "not started", "not checked here", "passed"] as const).find((state) => states.includes(state));
        const state = worst ?? (this.written(task.name) === undefined ? "not started" : "unchecked");
        return { name: task.name, state, earned: earned(marks), points: task.points };
      });
  }

  private starter(name: string): string {
    return this.chapter.tasks.find((task) => task.name === name)?.starter ?? "";
  }
}
