/** A cell that finds the case on which a test fails, and runs the answer on it in the open. */
export function debugCell(exercise: string, test: string): string {
  return [
    `# Debug: the case on which ${test} fails. The grader does not run this.`,
    `case = flashcourse.debug.case(${JSON.stringify(exercise)}, ${JSON.stringify(test)})`,
    "print(case)  # its arrays are in case.inputs and case.expected",
    "result = flashcourse.debug.run()  # your answer on it: prints and errors show",
    "flashcourse.debug.compare(result)",
  ].join("\n");
}
