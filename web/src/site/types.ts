// The JSON that autograder/publish/site/ puts into each page.

import type { Exercise, Lesson, Picture, Prediction, Quiz } from "../panel/types.js";

/** What is needed, on any page, to say where an exercise stands. */
export interface Task {
  name: string;
  starter: string;
  points: number;
  /** Whether NumPy is enough for it. */
  runs: boolean;
  /** Of its tests, and of all else but the student's code that its verdicts depend on. */
  digest: string;
  /** The words in its tests. */
  words: string[];
}

export interface Chapter extends Pick<Lesson, "name" | "title" | "time" | "route"> {
  tasks: Task[];
  /** The ids of the cells that a person marks. */
  written: string[];
}

export interface NotebookCell {
  source: string | string[];
  metadata: { nbgrader?: { grade_id?: string; solution?: boolean } };
}

export interface Content {
  name: string;
  notebook: { cells: NotebookCell[] };
  exercises: (Exercise & { cell: number; example: string })[];
  /** A key is the same in every language, and changes when an old reply would no longer fit. */
  quizzes: (Quiz & { cell: number; key: string })[];
  predictions: (Prediction & { key: string })[];
  pictures: (Picture & { cell: number })[];
}

export interface Download {
  url: string;
  bytes: number;
}

export interface PageData {
  /** The site's top folder, from this page. The other addresses are from that folder. */
  root: string;
  labels: Record<string, string>;
  search: string;
  worker: string;
  python: Download[];
  chapters: Chapter[];
  content: Content | null;
}

export interface Passage {
  page: string;
  lesson: string;
  heading: string;
  text: string;
}

export interface Read {
  lesson: string;
  answers: Record<string, string>;
  /** How many of the student's added cells no answer needs. */
  left: number;
}

export type ToWorker = { load: Download[] } | { request: string };
export type FromWorker =
  | { kind: "loading"; bytes: number }
  | { kind: "ready" | "done" }
  | { kind: "event" | "unfetched" | "crashed"; text: string };
