// The reader's quiz replies and guesses.

import type { Reply } from "../panel/quiz.js";
import type { Slot } from "../panel/types.js";
import type { Asked, Content, QuestionKey } from "./types.js";
import type { KeptWork } from "./work.js";

/** A guess is its text. */
export type Given = Reply | string;

/** What was stored under the question's first wording holds until there is a new reply. */
export function replySlot(work: KeptWork, { kind, key, earlier }: QuestionKey, asked?: Asked): Slot<Given> {
  const { store } = work;
  return {
    get: () => (store.get(work.key(kind, key)) ?? (earlier ? store.get(work.key(kind, earlier)) : undefined)) as Given | undefined,
    set: (value) => {
      store.set(work.key(kind, key), value);
      if (asked) store.set(work.key("asked", key), asked);
    },
  };
}

/** Empty for a guess that was skipped. */
export function inWords(reply: Given | undefined, labels?: string[]): string {
  const given = typeof reply === "object" ? reply.given : (reply ?? "");
  return typeof given === "string" ? given : given.map((i) => labels?.[i] ?? `#${i + 1}`).join("; ");
}

/** The replies to questions that the lesson no longer asks, each under its question, as Markdown. */
export function strayReplies(work: KeptWork, content: Content): string[] {
  const present = work.chapter.questions.flatMap((each) => [each.key, each.earlier]);
  return ["guess", "quiz"].flatMap((kind) =>
    work.store.below(work.key(kind)).flatMap((key) => {
      const asked = content.asked[key] ?? work.store.slot<Asked>(work.key("asked", key)).get();
      const words = inWords(work.store.slot<Given>(work.key(kind, key)).get(), asked?.labels);
      return words && !present.includes(key) ? [asked ? `> ${asked.text}\n\n${words}` : words] : [];
    }),
  );
}
