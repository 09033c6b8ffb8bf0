export type Child = Node | string | false | null | undefined;

/** The front end's own classes for controls. */
export const skin = { button: "", primary: "", input: "" };

function present(children: Child[]): (Node | string)[] {
  return children.filter((child): child is Node | string => Boolean(child));
}

/** An element. Strings become text, never HTML. */
export function h<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  attributes: Record<string, string> = {},
  ...children: Child[]
): HTMLElementTagNameMap[K] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...present(children));
}

/** A double click acts once, so it opens no second hint and undoes nothing. */
export function onClick(element: HTMLElement, action: () => unknown): void {
  element.addEventListener("click", (event) => {
    event.preventDefault();
    if (event.detail < 2 && element.getAttribute("aria-disabled") !== "true") void action();
  });
}

export function button(label: string, action: () => unknown, primary = false): HTMLButtonElement {
  const look = primary ? `fc-primary ${skin.primary}` : skin.button;
  const element = h("button", { type: "button", class: `fc-button ${look}` }, label);
  onClick(element, action);
  return element;
}

/** Unlike `disabled`, this lets the button keep the keyboard's focus. */
export function enable(element: HTMLElement, on: boolean): void {
  element.setAttribute("aria-disabled", String(!on));
}

export function onEnter(element: HTMLElement, action: () => void): void {
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || !(event.target instanceof HTMLInputElement)) return;
    event.preventDefault();
    action();
  });
}

/** In a sans-serif font the variable l looks like a capital I, so it is set as code. */
export function legible(text: string): Child[] {
  return text.split(/(?<![\p{L}\p{N}_])(l(?:_\w+|\d)?)(?![\p{L}\p{N}_])/u).map((part, i) => (i % 2 ? h("code", {}, part) : part));
}
