// Pyodide, away from the page's own thread.

import type { Download, FromWorker, ToWorker } from "./types.js";

type Serve = (request: string, emit: (event: string) => void) => void;

interface Pyodide {
  runPython(code: string): unknown;
  unpackArchive(data: ArrayBuffer, format: string, options: object): void;
}

let serve: Serve | undefined;
let arrived = 0;

function send(message: FromWorker): void {
  postMessage(message);
}

async function download({ url, bytes }: Download): Promise<[string, Blob]> {
  const name = url.slice(url.lastIndexOf("/") + 1);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${name}: HTTP ${response.status}`);
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, onward) {
      send({ kind: "loading", bytes: (arrived += chunk.length) });
      onward.enqueue(chunk);
    },
  });
  const data = await new Response(response.body?.pipeThrough(counter)).arrayBuffer();
  if (data.byteLength !== bytes) throw new Error(`${name}: ${data.byteLength} bytes, not ${bytes}`);
  // Many file servers give these two kinds a type that a browser refuses to run.
  return [name, new Blob([data], { type: name.endsWith(".wasm") ? "application/wasm" : "text/javascript" })];
}

async function start(files: Map<string, Blob>): Promise<Serve> {
  const file = (name: string) => files.get(name.slice(name.lastIndexOf("/") + 1)) ?? new Blob();
  const module = (name: string): Promise<unknown> => import(URL.createObjectURL(file(name)));
  // Pyodide asks for its parts again, and would fetch packages from a CDN.
  self.fetch = (wanted) => Promise.resolve(new Response(file(wanted instanceof Request ? wanted.url : wanted.toString())));
  const { loadPyodide } = (await module("pyodide.mjs")) as { loadPyodide: (options: object) => Promise<Pyodide> };
  const { default: createPyodideModule } = (await module("pyodide.asm.mjs")) as { default: unknown };
  const python = await loadPyodide({ indexURL: new URL(".", location.href).href, createPyodideModule, stdin: () => null });
  const extractDir = python.runPython("import site; site.getsitepackages()[0]");
  for (const [name, blob] of files) {
    if (/^(numpy|package)/.test(name)) python.unpackArchive(await blob.arrayBuffer(), "zip", { extractDir });
  }
  return python.runPython("from flashcourse.frontend.panel.browser import serve; serve") as Serve;
}

async function take(message: ToWorker): Promise<void> {
  if ("request" in message) {
    serve?.(message.request, (text) => {
      send({ kind: "event", text });
    });
    send({ kind: "done" });
    return;
  }
  const files = await Promise.all(message.load.map(download)).catch((error: unknown) => {
    send({ kind: "unfetched", text: String(error) });
  });
  if (!files) return;
  serve = await start(new Map(files));
  send({ kind: "ready" });
}

addEventListener("message", ({ data }: MessageEvent<ToWorker>) => {
  take(data).catch((error: unknown) => {
    send({ kind: "crashed", text: String(error).trim().split("\n").at(-1) ?? "" });
  });
});
