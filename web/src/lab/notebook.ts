// What the views need of an open notebook.

import type { Cell } from "@jupyterlab/cells";
import { PathExt } from "@jupyterlab/coreutils";
import type { IDocumentManager } from "@jupyterlab/docmanager";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { Render, Slot } from "../panel/types.js";
import { KernelKeeper } from "./kernel.js";
import { keepInSight } from "./scrolling.js";
import type { CourseServer } from "./server.js";

export function sourceOf(cell: Cell): string {
  return cell.model.sharedModel.getSource();
}

export class OpenNotebook {
  readonly kernel: KernelKeeper;
  private saving = false;
  private saveAgain = false;

  constructor(
    readonly panel: NotebookPanel,
    readonly server: CourseServer,
    private readonly documents: IDocumentManager,
  ) {
    this.kernel = new KernelKeeper(panel.sessionContext);
    panel.context.saveState.connect((_, state) => {
      this.saving = state === "started";
      if (state === "completed" && this.saveAgain) this.write();
    });
  }

  get cells(): Cell[] {
    return [...this.panel.content.widgets];
  }

  get place(): { folder: string; language: string } {
    const settings = this.panel.model?.getMetadata("flashcourse") as { language?: string } | undefined;
    return { folder: PathExt.dirname(this.panel.context.localPath), language: settings?.language ?? "" };
  }

  /** The cells as they are on the screen, without their outputs. */
  request(fields: object = {}): object {
    const cells = this.cells.map((cell) => {
      const { type, id, metadata } = cell.model;
      return { cell_type: type, id, metadata, source: sourceOf(cell) };
    });
    return { ...this.place, cells, ...fields };
  }

  /** Progress is that of the saved files. Whoever has turned autosave off is left to save. */
  save(): void {
    const { context } = this.panel;
    if (!this.documents.autosave || context.isDisposed || !context.contentsModel?.writable) return;
    // A save that overlaps another takes that one for somebody else's change to the file.
    if (this.saving) this.saveAgain = true;
    else if (context.model.dirty) this.write();
  }

  private write(): void {
    [this.saving, this.saveAgain] = [true, false];
    this.panel.context.save().catch((error: unknown) => {
      this.saving = false; // a save that the reader cancels sends no signal
      console.warn(error);
    });
  }

  /** In the cell's metadata, so that it goes wherever the notebook does. */
  slot<T>(cell: () => Cell | undefined, name: string): Slot<T> {
    const settings = () => (cell()?.model.getMetadata("flashcourse") ?? {}) as Record<string, unknown>;
    return {
      get: () => settings()[name] as T | undefined,
      set: (value) => {
        cell()?.model.setMetadata("flashcourse", { ...settings(), [name]: value });
        this.save();
      },
    };
  }

  readonly render: Render = (prose) => {
    const { rendermime } = this.panel.content;
    const renderer = rendermime.createRenderer("text/markdown");
    void renderer.renderModel(rendermime.createModel({ data: { "text/markdown": prose } })).then(() => {
      return rendermime.latexTypesetter?.typeset(renderer.node);
    });
    return renderer.node;
  };

  insertCode(index: number, source: string, metadata = {}): Cell | undefined {
    this.panel.model?.sharedModel.insertCell(index, { cell_type: "code", source, metadata: { trusted: true, ...metadata } });
    return this.cells[index];
  }

  async goTo(cell: Cell): Promise<void> {
    const { content } = this.panel;
    content.activeCellIndex = this.cells.indexOf(cell);
    content.deselectAll();
    keepInSight(content, cell);
    await cell.ready;
    if (content.activeCell !== cell) return;
    content.mode = "edit";
    cell.editor?.focus();
  }
}
