// Requests to flashcourse/frontend/jupyter/handlers.py.

import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";
import { t } from "../panel/labels.js";
import type { Mark, Outline, PanelEvent, PlacedExercise } from "../panel/types.js";

export interface KnownExercise extends PlacedExercise {
  basis: string;
  marks: Mark[] | null;
}

export interface OutlineReply {
  labels: Record<string, string>;
  outline?: Outline<KnownExercise>;
}

export class CourseServer {
  constructor(private readonly settings: ServerConnection.ISettings) {}

  async outline(request: object): Promise<OutlineReply> {
    return (await (await this.post("outline", request)).json()) as OutlineReply;
  }

  async keepCopy(request: object): Promise<void> {
    await this.post("copy", request);
  }

  async *events(request: object, signal: AbortSignal): AsyncGenerator<PanelEvent> {
    const response = await this.post("events", request, signal);
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) yield JSON.parse(line) as PanelEvent;
    }
  }

  private async post(name: string, request: object, signal?: AbortSignal): Promise<Response> {
    const url = URLExt.join(this.settings.baseUrl, "flashcourse", name);
    const init = { method: "POST", body: JSON.stringify(request), signal };
    const response = await ServerConnection.makeRequest(url, init, this.settings).catch(() => {
      throw new Error(t("JupyterLab's server does not answer. Start it again, and try once more."));
    });
    if (!response.ok) throw await ServerConnection.ResponseError.create(response);
    return response;
  }
}
