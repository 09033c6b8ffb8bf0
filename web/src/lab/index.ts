// The JupyterLab extension.

import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { IDocumentManager } from "@jupyterlab/docmanager";
import { INotebookTracker, type Notebook, NotebookActions, NotebookPanel } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { skin } from "../panel/dom.js";
import { setLabels, t } from "../panel/labels.js";
import { LessonView } from "./lesson.js";
import { OpenNotebook } from "./notebook.js";
import { ProgressFeed } from "./progress.js";
import { CourseServer } from "./server.js";

const TILES = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><path class="jp-icon3" fill="#616161"
  d="M2 2h6v6H2zM2 9h6v6H2zM9 9h6v6H9zM2 16h6v6H2zM9 16h6v6H9zM16 16h6v6h-6z"/></svg>`;

function sidePanel(feed: ProgressFeed): Widget {
  const side = new Widget();
  side.id = "flashcourse-progress";
  side.title.icon = new LabIcon({ name: "flashcourse:tiles", svgstr: TILES });
  side.title.caption = "FlashCourse";
  side.node.append(feed.view());
  return side;
}

function activate(
  app: JupyterFrontEnd,
  tracker: INotebookTracker,
  documents: IDocumentManager,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
): void {
  Object.assign(skin, { button: "jp-mod-styled", primary: "jp-mod-styled jp-mod-accept", input: "jp-mod-styled" });
  const server = new CourseServer(app.serviceManager.serverSettings);
  const views = new WeakMap<Widget, LessonView>();
  const current = () => (tracker.currentWidget ? views.get(tracker.currentWidget) : undefined);

  let place = { folder: "", language: "" };
  const feed = new ProgressFeed(
    server,
    () => place,
    (folder) => (lesson, exercise) => {
      const opened = documents.openOrReveal(PathExt.join(folder, lesson.file ?? ""));
      if (opened instanceof NotebookPanel && exercise) void viewOf(opened).reach(exercise);
    },
    () => {
      tracker.forEach((panel) => views.get(panel)?.lookForVerdicts());
    },
  );

  function follow(): void {
    const view = current();
    if (!view?.isOfTheCourse) return;
    setLabels(view.labels);
    const before = JSON.stringify(place);
    place = view.notebook.place;
    if (JSON.stringify(place) !== before) void feed.refresh();
  }

  function viewOf(panel: NotebookPanel): LessonView {
    const known = views.get(panel);
    if (known) return known;
    const view = new LessonView(new OpenNotebook(panel, server, documents), feed.view);
    views.set(panel, view);
    void view.ready.then(follow);
    return view;
  }

  tracker.widgetAdded.connect((_, panel) => viewOf(panel));
  tracker.currentChanged.connect(follow);
  const showing = ({ parent }: Notebook) => (parent instanceof NotebookPanel ? views.get(parent) : undefined);
  NotebookActions.executionScheduled.connect((_, { notebook, cell }) => showing(notebook)?.cellBegins(cell));
  NotebookActions.executed.connect((_, { notebook, cell }) => showing(notebook)?.cellEnds(cell));
  app.serviceManager.contents.fileChanged.connect((_, { oldValue, newValue }) => {
    if ([oldValue, newValue].some((file) => file?.path?.endsWith(".ipynb"))) void feed.refresh();
  });

  const side = sidePanel(feed);
  app.shell.add(side, "left", { rank: 110 });
  restorer?.add(side, side.id);

  app.commands.addCommand("flashcourse:check", {
    label: () => t("Check this exercise"),
    isEnabled: () => current()?.current !== undefined,
    execute: () => current()?.current?.panel.checkFromTheKeyboard(),
  });
  app.commands.addCommand("flashcourse:progress", {
    label: () => t("Show my progress"),
    execute: () => {
      app.shell.activateById(side.id);
      side.node.querySelector<HTMLElement>("button, a")?.focus();
    },
  });
  app.commands.addKeyBinding({ command: "flashcourse:check", keys: ["Accel Alt Enter"], selector: ".jp-Notebook" });
  for (const command of ["flashcourse:check", "flashcourse:progress"]) palette?.addItem({ command, category: "FlashCourse" });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "flashcourse:lessons",
  description: "Run, Check, Hint and Reset beside each exercise; quizzes, pictures and progress.",
  autoStart: true,
  requires: [INotebookTracker, IDocumentManager],
  optional: [ICommandPalette, ILayoutRestorer],
  activate,
};

export default plugin;
