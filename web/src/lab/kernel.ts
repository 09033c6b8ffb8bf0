// The panel's verdicts never come from the kernel. It is kept up to date for the demos and for debugging.

import type { ISessionContext } from "@jupyterlab/apputils";
import { type Cell, CodeCell } from "@jupyterlab/cells";
import { t } from "../panel/labels.js";

export class KernelKeeper {
  private readonly hasRun = new Set<string>();
  private queue = Promise.resolve();

  constructor(private readonly session: ISessionContext) {
    session.kernelChanged.connect(() => {
      this.hasRun.clear();
    });
    session.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "starting", "dead"].includes(status)) this.hasRun.clear();
    });
  }

  /** Run those of the course's cells that this kernel has not had. */
  setUp(cells: Cell[]): Promise<void> {
    return this.inTurn(async () => {
      for (const cell of cells) {
        const source = cell.model.sharedModel.getSource();
        if (!this.hasRun.has(source) && (await this.execute(cell))) this.hasRun.add(source);
      }
    });
  }

  run(cells: Cell[]): Promise<void> {
    return this.inTurn(async () => {
      for (const cell of cells) await this.execute(cell);
    });
  }

  /** Run the cells in a kernel, which is started if there is none. The signal interrupts it. */
  async debug(given: Cell[], cells: Cell[], signal: AbortSignal): Promise<void> {
    const { session } = this;
    await session.ready;
    if (!session.session?.kernel) await session.startKernel();
    if (!session.session?.kernel) throw new Error(t("Debugging needs a kernel. Choose one in the Kernel menu, and try again."));
    // An interrupt is lost if it comes just before the cell starts, so it is repeated.
    let again: ReturnType<typeof setTimeout> | undefined;
    const interrupt = () => {
      session.session?.kernel?.interrupt().catch(console.warn);
      again = setTimeout(interrupt, 5000);
    };
    signal.addEventListener("abort", interrupt);
    await this.setUp(given);
    await this.inTurn(async () => {
      for (const cell of cells) if (!signal.aborted) await this.execute(cell);
    });
    signal.removeEventListener("abort", interrupt);
    clearTimeout(again);
  }

  forget(name: string): void {
    const code = `globals().pop(${JSON.stringify(name)}, None)`;
    void this.inTurn(async () => {
      await this.session.session?.kernel?.requestExecute({ code, silent: true }).done;
    });
  }

  /** For flashcourse/lesson/guard.py. It does not wait its turn, since it must arrive just before the cell. */
  show(notebook: object): void {
    const guard = '__import__("importlib").import_module("flashcourse.lesson.guard")';
    const code = `${guard}.see(get_ipython(), ${JSON.stringify(JSON.stringify(notebook))})`;
    this.session.session?.kernel?.requestExecute({ code, silent: true, stop_on_error: false });
  }

  private async execute(cell: Cell): Promise<boolean> {
    if (!(cell instanceof CodeCell) || cell.isDisposed || !this.session.session?.kernel) return false;
    return (await CodeCell.execute(cell, this.session))?.content.status === "ok";
  }

  /** A restart cancels what is running, which must not hold up the rest. */
  private inTurn(step: () => Promise<void>): Promise<void> {
    this.queue = this.queue.then(() => this.session.ready.then(step)).catch(console.warn);
    return this.queue;
  }
}
