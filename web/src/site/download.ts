// The lesson as an .ipynb file, with all that the reader has typed on its page.

import { h } from "../panel/dom.js";
import type { Kept } from "../panel/exercise.js";
import { replySlot, strayReplies } from "./replies.js";
import type { Content, Note, NotebookCell } from "./types.js";
import type { KeptWork } from "./work.js";

export function withAnswers({ notebook }: Content, work: KeptWork): Content["notebook"] {
  const cells = notebook.cells.map((cell) => {
    const { solution, grade_id: name = "" } = cell.metadata.nbgrader ?? {};
    return { ...cell, source: (solution ? work.written(name) : undefined) ?? cell.source };
  });
  return { ...notebook, cells };
}

/** The lines of each "Try your own lines", as a demo, which the grader does not run. */
export function scratchNotes({ notebook }: Content, work: KeptWork): Note[] {
  return work.store.below(work.key("scratch")).flatMap((id) => {
    const lines = work.store.slot<string>(work.key("scratch", id)).get();
    const answer = notebook.cells.find((cell) => cell.metadata.nbgrader?.grade_id === id.split("/")[0]);
    return lines?.trim() ? [{ after: answer?.id ?? "", kind: "code", source: `%%demo\n${lines}` }] : [];
  });
}

function otherCells(content: Content, work: KeptWork): Note[] {
  const notes: Note[] = [
    ...scratchNotes(content, work),
    ...work.notes(),
    ...strayReplies(work, content).map((source) => ({ after: "", kind: "markdown" as const, source })),
    ...work.orphans().map((name) => ({ after: "", kind: "raw" as const, source: work.source(name) })),
  ];
  return notes.filter((note, i) => notes.findIndex((other) => other.source === note.source) === i);
}

/** What JupyterLab's panel keeps in this cell's metadata. */
function settings(cell: NotebookCell, at: number, work: KeptWork): object {
  const question = work.chapter.questions.find((each) => each.cell === at);
  if (question) return { [question.kind === "quiz" ? "reply" : "guess"]: replySlot(work, question).get() };
  const { solution, grade_id: name = "" } = cell.metadata.nbgrader ?? {};
  if (!solution) return {};
  const panel = work.store.slot<Kept>(work.key("panel", name)).get() ?? {};
  const all = [panel.beforeReset, ...(panel.older ?? []), ...work.versions(name).map((each) => each.source)];
  const [beforeReset, ...older] = new Set(all.filter((each) => each && each !== work.source(name)));
  return beforeReset || panel.hints ? { kept: { hints: panel.hints, beforeReset, older } } : {};
}

function asCell({ kind, source }: Note, number: number): object {
  const cell = { id: `from-the-site-${number}`, cell_type: kind, source, metadata: {} };
  // The tag lets Run All go on past lines that fail.
  return kind === "code" ? { ...cell, metadata: { tags: ["raises-exception"] }, execution_count: null, outputs: [] } : cell;
}

export function download(content: Content, work: KeptWork): void {
  const notebook = withAnswers(content, work);
  const notes = otherCells(content, work);
  const below = (belongs: (note: Note) => boolean) => notes.flatMap((note, i) => (belongs(note) ? [asCell(note, i + 1)] : []));
  const cells = notebook.cells.flatMap((cell, at) => {
    const flashcourse = { ...cell.metadata.flashcourse, ...settings(cell, at, work) };
    const metadata = JSON.stringify(flashcourse) === "{}" ? cell.metadata : { ...cell.metadata, flashcourse };
    return [{ ...cell, metadata }, ...below((note) => note.after === cell.id)];
  });
  cells.push(...below((note) => !notebook.cells.some((cell) => cell.id === note.after)));
  const text = `${JSON.stringify({ ...notebook, cells }, null, 1)}\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" }));
  h("a", { href, download: `${content.name}.ipynb` }).click();
}
