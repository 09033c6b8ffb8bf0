// "Open notebook": bring in the work from an .ipynb file.

import { button, fill, h } from "../panel/dom.js";
import type { Kept } from "../panel/exercise.js";
import { t } from "../panel/labels.js";
import type { Python } from "./python.js";
import { inWords, replySlot } from "./replies.js";
import type { Read } from "./types.js";
import type { KeptWork } from "./work.js";

/** Just over what Python accepts, so that it is Python that says so. */
const MAX_BYTES = 50 * 2 ** 20 + 1;

function base64(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => {
      resolve((reader.result as string).split(",")[1] ?? "");
    };
    reader.onerror = () => {
      reject(new Error(reader.error?.message));
    };
    reader.readAsDataURL(file.slice(0, MAX_BYTES));
  });
}

function names(list: string[]): HTMLElement {
  return h("ul", {}, ...list.map((name) => h("li", {}, h("code", {}, name))));
}

/** A reply that has no question here, or differs from the one that is here, is kept as a note. */
function keepTheRest(work: KeptWork, { panels, replies, notes }: Read): void {
  for (const [name, { versions, hints }] of Object.entries(panels)) {
    for (const version of versions) work.shelve(name, version);
    const panel = work.store.slot<Kept>(work.key("panel", name));
    if (hints > (panel.get()?.hints ?? 0)) panel.set({ ...panel.get(), hints });
  }
  for (const { cell, value, note } of replies) {
    const question = work.chapter.questions.find((each) => each.cell === cell);
    const slot = question && replySlot(work, question);
    const here = inWords(slot?.get());
    if (slot && value !== null && !here) slot.set(value);
    else if (value === null || here !== inWords(value)) work.addNote(note);
  }
  for (const note of notes) work.addNote(note);
}

export class Opening {
  private readonly body = h("div", { "aria-live": "polite" });
  private readonly dialog: HTMLDialogElement;
  private readonly abort = new AbortController();
  private readonly close = button(t("Cancel"), () => {
    this.dialog.close();
  });

  constructor(
    private readonly file: File,
    private readonly works: KeptWork[],
    private readonly changed: () => void,
  ) {
    this.dialog = h("dialog", { class: "fc opening", "aria-label": file.name }, h("h2", {}, file.name), this.body, this.close);
    this.dialog.addEventListener("close", () => {
      this.abort.abort();
      this.dialog.remove();
    });
  }

  async read(python: Python): Promise<void> {
    document.body.append(this.dialog);
    this.dialog.showModal();
    try {
      const request = { action: "read", base64: await base64(this.file) };
      for await (const { status, problem, read } of python.ask(request, this.abort.signal)) {
        if (status) fill(this.body, h("p", {}, status));
        if (problem) throw new Error(problem);
        if (read) this.offer(read);
      }
    } catch (error) {
      this.finish(h("p", { class: "fc-problem" }, (error as Error).message), h("p", {}, t("Nothing has been changed.")));
    }
  }

  private offer(read: Read): void {
    const work = this.works.find((each) => each.chapter.name === read.lesson);
    if (!work?.chapter.tasks.some((task) => task.runs)) throw new Error(t("This notebook's exercises are done in JupyterLab, not here."));
    const differing = Object.keys(read.answers).filter((name) => read.answers[name]?.trim() !== work.source(name).trim());
    const clashes = differing.filter((name) => work.written(name) !== undefined);
    const bring = (chosen: string[]) => () => {
      this.bring(work, read, chosen);
    };
    if (!clashes.length) {
      bring(differing)();
      return;
    }
    const others = differing.filter((name) => !clashes.includes(name));
    fill(
      this.body,
      h("p", {}, t("You already have other answers here for:")),
      names(clashes),
      h("p", {}, t("The answer that you do not choose stays under its editor, in “Earlier versions”.")),
      h(
        "p",
        { class: "fc-bar" },
        button(t("Use the notebook's answers"), bring(differing), true),
        button(t("Keep mine, and bring in the rest"), bring(others)),
      ),
    );
  }

  private bring(work: KeptWork, read: Read, chosen: string[]): void {
    const { answers } = read;
    const notesBefore = work.notes().length;
    keepTheRest(work, read);
    const count = work.notes().length - notesBefore;
    for (const [name, source] of Object.entries(answers)) {
      if (!chosen.includes(name) && source.trim() !== work.source(name).trim()) work.shelve(name, source);
    }
    for (const name of chosen) {
      work.shelve(name);
      work.write(name, answers[name] ?? "");
    }
    this.changed();
    const { name, title } = work.chapter;
    const nothing = Object.keys(answers).length ? t("The answers here have not changed.") : t("It has no answers yet.");
    this.finish(
      h("p", {}, h("a", { href: `${name}.html` }, title)),
      h("p", {}, chosen.length ? t("These answers were brought in. Press Check under each to see its verdicts.") : nothing),
      names(chosen),
      read.replies.length > 0 && h("p", {}, t("Your quiz answers and guesses were brought in too.")),
      count > 0 && h("p", {}, t("Other cells of yours, which are now at the end of the lesson: {count}.", { count })),
      h("p", { class: "fc-quiet" }, t("Outputs and pasted pictures stay in the file.")),
    );
  }

  private finish(...parts: (HTMLElement | false)[]): void {
    fill(this.body, ...parts);
    fill(this.close, t("Close"));
    this.close.focus();
  }
}
