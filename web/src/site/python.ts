// The page's side of the worker. A plain file server allows no interrupt, so Stop ends the worker.

import { t } from "../panel/labels.js";
import type { PanelEvent } from "../panel/types.js";
import type { Download, FromWorker, Read, ToWorker } from "./types.js";

export type PythonEvent = PanelEvent & {
  read?: Read;
  /** The exercise whose cell is being run. Empty once the cells have been. */
  cell?: string;
};

export interface Loading {
  words: string;
  /** Of the download. Starting has no measure. */
  fraction?: number;
}

export function fromAFile(): string {
  return t("This page was opened as a file, so Python and search cannot start. In its folder, run python -m http.server and open the address that it prints.");
}

export class Python {
  onLoading: (loading: Loading | undefined) => void = () => undefined;
  private worker: Worker | undefined;
  private loading: Loading | undefined;
  private ready = false;
  private failure = "";
  /** The events of the request that is running. It ends with null. */
  private inbox: (PythonEvent | null)[] | undefined;
  private sleepers: (() => void)[] = [];

  constructor(
    private readonly script: string,
    private readonly files: Download[],
  ) {}

  start(): void {
    if (this.worker) return;
    this.failure = location.protocol === "file:" ? fromAFile() : "";
    if (this.failure) return;
    const worker = (this.worker = new Worker(this.script, { type: "module" }));
    worker.onmessage = ({ data }: MessageEvent<FromWorker>) => {
      if (worker === this.worker) this.take(data);
    };
    worker.onerror = () => {
      if (worker === this.worker) this.take({ kind: "unfetched", text: "worker.js" });
    };
    this.take({ kind: "loading", bytes: 0 });
    worker.postMessage({ load: this.files } satisfies ToWorker);
  }

  /** Requests run one at a time. */
  async *ask(request: object, signal: AbortSignal): AsyncGenerator<PythonEvent> {
    signal.addEventListener("abort", this.wake, { once: true });
    const waiting = t("Waiting for another exercise to finish…");
    this.start();
    while (!this.ready || this.inbox) {
      if (this.failure && !this.inbox) throw new Error(this.failure);
      const change = this.change();
      yield { status: this.loading?.words ?? waiting };
      await change;
      signal.throwIfAborted();
    }
    const inbox: (PythonEvent | null)[] = (this.inbox = []);
    let finished = false;
    this.worker?.postMessage({ request: JSON.stringify(request) } satisfies ToWorker);
    try {
      yield {};
      while (!finished) {
        signal.throwIfAborted();
        const event = inbox.shift();
        if (event) yield event;
        else if (event === null) finished = true;
        else if (this.failure) throw new Error(this.failure);
        else await this.change();
      }
    } finally {
      if (!finished) {
        this.end();
        this.start();
      }
      this.inbox = undefined;
      this.wake();
    }
  }

  private change(): Promise<void> {
    return new Promise((resolve) => this.sleepers.push(resolve));
  }

  private readonly wake = (): void => {
    for (const resolve of this.sleepers.splice(0)) resolve();
  };

  private end(): void {
    this.worker?.terminate();
    [this.worker, this.ready] = [undefined, false];
  }

  private take(message: FromWorker): void {
    this.loading = message.kind === "loading" ? this.measure(message.bytes) : undefined;
    if (message.kind === "ready") this.ready = true;
    if (message.kind === "event") this.inbox?.push(JSON.parse(message.text) as PythonEvent);
    if (message.kind === "done") this.inbox?.push(null);
    if (message.kind === "unfetched" || message.kind === "crashed") {
      const reason = message.text;
      this.end();
      this.failure =
        message.kind === "crashed"
          ? t("Python stopped ({reason}). Your code is as you left it. Try again.", { reason })
          : t("Python could not be loaded ({reason}). Check your connection and try again. If the site has been updated, reload the page.", { reason });
    }
    this.onLoading(this.loading);
    this.wake();
  }

  private measure(bytes: number): Loading {
    const all = this.files.reduce((sum, file) => sum + file.bytes, 0);
    if (bytes >= all) return { words: t("Starting Python…") };
    const words = t("Loading Python: {done} of {total} MB", { done: Math.floor(bytes / 1e6), total: Math.round(all / 1e6) });
    return { words, fraction: bytes / all };
  }
}
