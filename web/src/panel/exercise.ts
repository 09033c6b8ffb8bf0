// Run, Check, Hint and Reset, for one exercise.

import { button, type Child, enable, fill, h } from "./dom.js";
import { t } from "./labels.js";
import type { Exercise, Line, Mark, PanelEvent, Render, Slot } from "./types.js";
import { earned, markRow, ranView, stateName, total, waitingRow } from "./verdicts.js";

export interface Kept {
  hints?: number;
  /** The code that "Bring back my code" brings back next. */
  beforeReset?: string;
  /** The versions that come after it. */
  older?: string[];
}

export interface ExerciseHost {
  source(): string;
  /** If this throws, the code must be as it was. */
  replace(source: string): Promise<void>;
  /** Ends, or throws, soon after the signal. A check's first event is its `basis`. */
  ask(action: "check" | "run", signal: AbortSignal): AsyncIterable<PanelEvent>;
  /** Point these lines out in the editor, and no others. */
  mark(lines: Line[]): void;
  /** Stop is offered until a returned promise settles, and gives the signal. */
  debug(test: string, signal: AbortSignal): Promise<void> | void;
  render: Render;
  kept: Slot<Kept>;
}

export class ExercisePanel {
  readonly node: HTMLElement;
  private readonly buttons = {
    run: button(t("Run"), () => this.run()),
    check: button(t("Check"), () => this.check(), true),
    hint: button(t("Hint"), () => {
      this.hint();
    }),
    reset: button(t("Reset"), () => this.reset()),
    restore: button(t("Bring back my code"), () => this.restore(this.versions[0])),
    stop: button(t("Stop"), () => {
      this.stop();
    }),
  };
  private readonly bar = h("progress", { "aria-label": t("Progress") });
  private readonly status = h("span", { class: "fc-status", role: "status" });
  private readonly problem = h("div", { class: "fc-problem", role: "alert" });
  private readonly warning = h("div", { class: "fc-warning", hidden: "" });
  private readonly earlier = h("details", { class: "fc-versions", hidden: "" });
  private readonly result = h("div", { "aria-live": "polite" });
  private readonly tests = h("ul", { class: "fc-tests" });
  private readonly notes = h("div", { class: "fc-quiet fc-notes", lang: "en" });
  private readonly hints = h("div", { "aria-live": "polite" });

  private shown: { marks: Mark[]; basis?: string } | undefined;
  /** The basis of the code on the screen. After an edit it is unknown, until the host says. */
  private present: string | undefined;
  private edits = 0;
  private running: AbortController | undefined;
  private debugging: AbortController | undefined;
  private checking = false;
  private waitingFor = "";

  constructor(
    private readonly exercise: Exercise,
    private readonly host: ExerciseHost,
  ) {
    const label = t("Exercise {name}", { name: exercise.name });
    this.node = h(
      "section",
      { class: "fc fc-exercise", "aria-label": label, "data-exercise": exercise.name },
      h("div", { class: "fc-bar" }, ...Object.values(this.buttons), this.bar, this.status),
      ...[this.warning, this.problem, this.result, this.tests, this.notes, this.earlier, this.hints],
    );
    this.drawHints();
    this.drawVersions();
    this.drawBar();
  }

  /** The code has just changed. */
  edited(): void {
    this.edits += 1;
    this.present = undefined;
    this.result.classList.add("fc-stale");
    this.host.mark([]);
    this.drawBar();
  }

  /** The code on the screen has this basis, and these marks if it has ever been checked. */
  update(basis: string, marks?: Mark[] | null): void {
    const changed = basis !== this.present;
    this.present = basis;
    if (marks && !this.checking && (basis !== this.shown?.basis || marks.length > this.shown.marks.length)) {
      this.shown = { marks, basis };
      fill(this.notes);
      this.drawTests();
    }
    if (changed) this.markLines();
    this.drawBar();
  }

  /** Say, above the verdicts, what they should not be read without. With nothing, say no more. */
  warn(...message: Child[]): void {
    fill(this.warning, ...message);
    this.warning.hidden = !this.warning.hasChildNodes();
  }

  async check(): Promise<void> {
    if (this.running) return;
    const shown: NonNullable<typeof this.shown> = { marks: [] };
    const edits = this.edits;
    [this.shown, this.checking] = [shown, true];
    fill(this.notes);
    this.drawTests();
    await this.perform("check", ({ basis, mark, notes }) => {
      if (basis) shown.basis = basis;
      if (basis && edits === this.edits) this.present = basis;
      if (notes) fill(this.notes, ...notes.map((note) => h("div", {}, note)));
      if (!mark) return;
      shown.marks.push(mark);
      this.drawTests();
      this.markLines();
    });
    this.checking = false;
    this.drawTests();
    this.drawBar();
  }

  /** Tab is the editor's own key, so this is also the way from the code to the buttons. */
  checkFromTheKeyboard(): Promise<void> {
    this.buttons.check.focus();
    return this.check();
  }

  async run(): Promise<void> {
    if (this.running) return;
    const edits = this.edits;
    await this.perform("run", ({ ran }) => {
      if (!ran) return;
      fill(this.result, ranView(ran));
      this.result.classList.toggle("fc-stale", edits !== this.edits);
      if (ran.verdict && edits === this.edits) this.host.mark(ran.verdict.lines ?? []);
    });
  }

  dispose(): void {
    this.running?.abort();
  }

  private stop(): void {
    (this.running ?? this.debugging)?.abort();
    this.drawBar();
  }

  /** Check and Run stay free, since the debugger may be waiting at a breakpoint. */
  private async debug(test: string): Promise<void> {
    this.debugging?.abort();
    const debugging = (this.debugging = new AbortController());
    fill(this.problem);
    this.drawBar();
    try {
      await this.host.debug(test, debugging.signal);
    } catch (error) {
      this.complain(error);
    }
    if (this.debugging === debugging) this.debugging = undefined;
    this.drawBar();
  }

  private async perform(action: "check" | "run", take: (event: PanelEvent) => void): Promise<void> {
    const { signal } = (this.running = new AbortController());
    fill(this.problem);
    fill(this.result);
    this.host.mark([]);
    this.drawBar();
    try {
      for await (const event of this.host.ask(action, signal)) {
        if (event.problem) fill(this.problem, event.problem);
        this.waitingFor = event.status ?? "";
        take(event);
        this.drawBar();
      }
    } catch (error) {
      if (!signal.aborted) this.complain(error);
    }
    if (signal.aborted) fill(this.result, h("p", {}, t("Stopped. Your code is as you left it.")));
    if (document.activeElement === this.buttons.stop) this.buttons[action].focus();
    [this.running, this.waitingFor] = [undefined, ""];
    this.drawBar();
  }

  private complain(error: unknown): void {
    fill(this.problem, error instanceof Error ? error.message : String(error));
  }

  private hint(): void {
    const kept = this.host.kept.get() ?? {};
    this.host.kept.set({ ...kept, hints: (kept.hints ?? 0) + 1 });
    this.drawHints();
    this.hints.lastElementChild?.scrollIntoView({ block: "nearest" });
  }

  private async reset(): Promise<void> {
    if (this.host.source().trim() !== this.exercise.starter.trim()) await this.swap(this.exercise.starter);
  }

  private async restore(version: string | undefined): Promise<void> {
    if (version === undefined) return;
    await this.swap(version);
    (this.buttons.restore.hidden ? this.buttons.reset : this.buttons.restore).focus();
  }

  /** The reader's code that has been replaced. */
  private get versions(): string[] {
    const { beforeReset, older } = this.host.kept.get() ?? {};
    return [beforeReset, ...(Array.isArray(older) ? older : [])].filter((each) => typeof each === "string");
  }

  /** What is replaced can be had back, unless it is the starter or nothing. */
  private async swap(source: string): Promise<void> {
    const old = this.host.source();
    const others = this.versions.filter((each) => each !== source && each !== old);
    this.running?.abort();
    try {
      await this.host.replace(source);
    } catch (error) {
      this.complain(error);
      return;
    }
    const replaced = [this.exercise.starter.trim(), ""].includes(old.trim()) ? [] : [old];
    // After a reset, the latest code is the first to come back. After that, each version has its turn.
    const [beforeReset, ...older] = source === this.exercise.starter ? [...replaced, ...others] : [...others, ...replaced];
    const kept: Kept = { ...this.host.kept.get(), beforeReset, older };
    if (beforeReset === undefined) delete kept.beforeReset;
    if (!older.length) delete kept.older;
    this.host.kept.set(kept);
    this.drawVersions();
    this.shown = undefined;
    for (const part of [this.problem, this.result, this.notes]) fill(part);
    this.drawTests();
    this.drawBar();
  }

  private get stale(): boolean {
    return this.shown?.basis !== undefined && this.shown.basis !== this.present;
  }

  private markLines(): void {
    const failed = this.stale ? [] : this.shown?.marks.filter((mark) => mark.verdict.state === "failed");
    this.host.mark(failed?.flatMap((mark) => mark.verdict.lines ?? []) ?? []);
  }

  private summary(): string {
    const { tests } = this.exercise;
    const marks = this.shown?.marks ?? [];
    const points = total(tests);
    if (this.waitingFor) return this.waitingFor;
    if (this.running && !this.checking) return t("Running…");
    if (this.running) {
      return t("Checking {number} of {count}…", { number: Math.min(marks.length + 1, tests.length), count: tests.length });
    }
    if (this.debugging?.signal.aborted) return t("Stopping… If it goes on, restart the kernel.");
    if (this.stale) return t("Out of date: the code has changed. Check again.");
    if (marks.length < tests.length) return points ? t("Points to earn: {points}", { points }) : t("A drill, for no points");
    const passed = marks.filter((mark) => mark.verdict.state === "passed").length;
    if (!points) return t("Checks passed: {passed} of {count}", { passed, count: tests.length });
    const score = t("{earned} of {points} points", { earned: earned(marks), points });
    const unseen = marks.filter((mark) => mark.verdict.state === "not checked here");
    return unseen.length ? `${score}; ${stateName("not checked here")}: ${total(unseen)}` : score;
  }

  private drawBar(): void {
    const { run, check, restore, stop } = this.buttons;
    const marks = this.shown?.marks ?? [];
    for (const each of [run, check]) enable(each, !this.running);
    stop.hidden = this.bar.hidden = !this.running && !this.debugging;
    restore.hidden = !this.versions.length;
    if (this.checking && marks.length) this.bar.value = marks.length / this.exercise.tests.length;
    else this.bar.removeAttribute("value");
    const summary = this.summary();
    if (this.status.textContent !== summary) fill(this.status, summary);
    this.tests.classList.toggle("fc-stale", this.stale);
    const whole = !this.stale && !this.running && marks.length === this.exercise.tests.length;
    const states = new Set(marks.map((mark) => mark.verdict.state));
    const state = states.has("failed") ? "failed" : states.size === 1 ? [...states].join() : "";
    this.node.dataset.state = whole ? state : "";
  }

  private drawTests(): void {
    const marks = this.shown?.marks ?? [];
    const rows = marks.map((mark, i) =>
      markRow(mark, marks.slice(0, i), () => {
        void this.debug(mark.id);
      }),
    );
    const rest = this.shown ? this.exercise.tests.slice(marks.length) : [];
    fill(this.tests, ...rows, ...rest.map((test) => waitingRow(test, this.checking ? t("waiting") : t("not run"))));
  }

  private drawVersions(): void {
    const { versions } = this;
    const views = versions.map((version) =>
      h("div", {}, h("pre", { tabindex: "0" }, version), button(t("Use this version"), () => this.restore(version))),
    );
    fill(this.earlier, h("summary", {}, t("Your earlier versions: {count}", { count: versions.length })), ...views);
    this.earlier.hidden = versions.length < 2;
  }

  private drawHints(): void {
    const { hints } = this.exercise;
    const opened = hints.slice(0, this.host.kept.get()?.hints ?? 0);
    for (const hint of opened.slice(this.hints.childElementCount)) {
      const title = t("Hint {number} of {count}", { number: this.hints.childElementCount + 1, count: hints.length });
      this.hints.append(h("div", { class: "fc-hint" }, h("b", {}, title), this.host.render(hint)));
    }
    enable(this.buttons.hint, opened.length < hints.length);
  }
}
