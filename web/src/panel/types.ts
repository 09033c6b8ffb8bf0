// The JSON that flashcourse/frontend/panel/ writes. Cells are named by position, from 0.

export type State = "passed" | "failed" | "not started" | "not checked here";

export interface Line {
  number: number;
  function: string;
  source: string;
}

export interface Verdict {
  state: State;
  rule?: string;
  evidence?: string;
  cause?: string;
  lines?: Line[];
  /** All that follows the rule, in the order in which it is read. */
  details: string[];
  /** By language. The fields above stay in English. */
  translations?: Record<string, Pick<Verdict, "rule" | "evidence" | "details">>;
}

export interface Test {
  id: string;
  points: number;
}

export interface Mark extends Test {
  verdict: Verdict;
}

export interface Ran {
  source: string;
  printed?: string;
  value?: string;
  verdict?: Verdict;
  /** What came of the lines of the answer's cell that are outside its functions. */
  cell?: { printed?: string; verdict?: Verdict };
}

export interface PanelEvent {
  /** A digest of the code that is being checked. */
  basis?: string;
  /** What is being waited for. */
  status?: string;
  mark?: Mark;
  notes?: string[];
  /** The student's cells that the answer needs, and that ran to their ends. */
  sound?: number[];
  ran?: Ran;
  progress?: Progress;
  /** A fault that is not the answer's. */
  problem?: string;
}

export interface Exercise {
  name: string;
  starter: string;
  hints: string[];
  tests: Test[];
}

export interface PlacedExercise extends Exercise {
  cell: number | null;
  /** The cell whose definition counts, which may be another. */
  graded?: number | null;
  /** The student's cells that it uses, its own among them. */
  needs: number[];
  testCells: number[];
  hintCells: number[];
}

export interface Option {
  label: string;
  right: boolean;
  reason: string;
  value: number | null;
}

export interface Quiz {
  kind: "single" | "multiple" | "number";
  question: string;
  options: Option[];
  within: number;
  unit: string;
}

export interface Prediction {
  cell: number;
  /** The cell whose output gives the answer, and the one whose first paragraph does. */
  demo: number | null;
  prose: number | null;
}

export interface Card {
  name: string;
  flops_per_s: number;
  bytes_per_s: number;
}

/** The numbers are those of a demo cell, which the reader may have changed to anything. */
export type Picture =
  | { kind: "tiles"; T?: number; block_q?: number; block_k?: number; causal?: boolean; step?: number }
  | { kind: "softmax"; scores?: number[] }
  | { kind: "roofline"; card?: string; T?: number; d?: number; cards: Card[] };

export interface Outline<E = PlacedExercise> {
  lesson: string;
  given: number[];
  exercises: E[];
  quizzes: (Quiz & { cell: number })[];
  predictions: Prediction[];
  pictures: (Picture & { cell: number })[];
}

export interface Standing {
  name: string;
  state: State | "unchecked";
  earned: number;
  points: number;
}

export interface Lesson {
  name: string;
  title: string;
  time: string;
  /** Whether it is in English for a reader who chose another language. */
  untranslated?: boolean;
  route: string;
  /** Null if the reader has no copy of it. */
  file: string | null;
  problem: string;
  exercises: Standing[];
}

export interface Progress {
  lessons: Lesson[];
  resume: { lesson: string; exercise: string } | null;
}

/** A place where the front end keeps something for the reader's next visit. */
export interface Slot<T> {
  get(): T | undefined;
  set(value: T): void;
}

/** Draws the course's prose, which is Markdown in JupyterLab and HTML on the site. */
export type Render = (prose: string) => HTMLElement;
