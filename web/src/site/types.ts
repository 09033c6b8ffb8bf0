// The JSON that autograder/publish/site/ puts into each page.

import type { Reply } from "../panel/quiz.js";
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

/** Where the reply to a quiz or a prediction is stored. A key is the same in every language. */
export interface QuestionKey {
  cell: number;
  kind: "quiz" | "guess";
  /** It changes with the wording. */
  key: string;
  /** Its key on the first site, if it has been reworded since. */
  earlier: string | null;
}

/** A question's words, and its options'. */
export interface Asked {
  text: string;
  labels: string[];
}

/** A cell of the reader's that is no answer. */
export interface Note {
  /** The id of the lesson's cell that it follows. */
  after: string;
  kind: "code" | "markdown" | "raw";
  source: string;
}

export interface Chapter extends Pick<Lesson, "name" | "title" | "time" | "route"> {
  tasks: Task[];
  /** The ids of the cells that a person marks. */
  written: string[];
  questions: QuestionKey[];
  untranslated: boolean;
}

export interface NotebookCell {
  id: string;
  source: string | string[];
  metadata: { nbgrader?: { grade_id?: string; solution?: boolean }; flashcourse?: object };
}

export interface Content {
  name: string;
  notebook: { cells: NotebookCell[] };
  exercises: (Exercise & { cell: number; example: string })[];
  quizzes: (Quiz & { cell: number })[];
  predictions: Prediction[];
  /** By key, for today's questions and the first site's. */
  asked: Record<string, Asked>;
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
  /** The character U+E000 stands for the first of the `formulas`, which are MathML, and so on. */
  text: string;
  formulas: string[];
}

export interface Read {
  lesson: string;
  answers: Record<string, string>;
  /** By exercise: code from before a reset, and how many hints were opened. */
  panels: Record<string, { versions: string[]; hints: number }>;
  /** The value is null if today's lesson has no such question. The note says the same in words. */
  replies: { cell: number | null; value: Reply | string | null; note: Note }[];
  notes: Note[];
}

export type ToWorker = { load: Download[] } | { request: string };
export type FromWorker =
  | { kind: "loading"; bytes: number }
  | { kind: "ready" | "done" }
  | { kind: "event" | "unfetched" | "crashed"; text: string };
