// The cards of open asks.

import { announce, byId, make, sendOnEnter, showList, time } from "./dom.js";
import { write } from "./hub.js";

const SETTLE_MS = 500;
const list = byId("asks");
let known = null;

export function showAsks({ asks, open_count }) {
  const places = new Map([...list.children].map((card) => [card, card.getBoundingClientRect().top]));
  const focused = [...list.children].findIndex((card) => card.contains(document.activeElement));
  showList(list, asks, card);

  const waiting = open_count - asks.filter((ask) => ask.waiting_on === "agent").length;
  document.title = waiting ? `(${waiting}) Envoy` : "Envoy";
  byId("asks-count").textContent = waiting || "";
  byId("asks-empty").hidden = asks.length > 0;
  byId("asks-more").hidden = open_count === asks.length;
  byId("asks-more").textContent =
    `The newest ${asks.length} of ${open_count}. “claude-envoy asks” lists them all.`;

  const cards = [...list.children];
  const moved = cards.filter((each) => places.get(each) !== each.getBoundingClientRect().top);
  if (known) moved.forEach(settle);
  if (focused >= 0 && !list.contains(document.activeElement)) {
    // To a card and not to its button, so that a second Enter answers nothing.
    (cards[focused] ?? cards.at(-1) ?? byId("asks-title")).focus({ preventScroll: true });
  }
  const fresh = known && asks.find((ask) => !known.has(ask.id));
  if (fresh) announce(`${fresh.from.name} asks: ${fresh.question}`);
  known = new Set(asks.map((ask) => ask.id));
}

export function revealAsk(id) {
  byId(`ask-${id}`)?.focus();
}

/** A click that was aimed at one question must not land on another that has just moved there. */
function settle(element) {
  const controls = element.querySelector(".controls");
  controls.setAttribute("aria-disabled", "true");
  clearTimeout(element.settling);
  element.settling = setTimeout(() => controls.removeAttribute("aria-disabled"), SETTLE_MS);
}

function card(ask, old) {
  const text = old?.querySelector("textarea") ?? textBox();
  text.placeholder = ask.options.length ? "Add a note, or answer in words" : "Your answer";
  const error = make("p.error", { role: "alert" });
  const controls = make("div.controls", { role: "group" });
  let busy = false;

  async function send(path, body, done) {
    if (busy || controls.hasAttribute("aria-disabled")) return;
    if (element.querySelector(".changed")) {
      error.textContent = "Confirm that you have read the new wording first.";
      return;
    }
    busy = true;
    error.textContent = "";
    try {
      await write(path, body);
      text.value = "";
      announce(done);
    } catch (failure) {
      error.textContent = failure.message;
    }
    busy = false;
  }

  function answer(selected) {
    const body = { selected, text: text.value, expected_edited_at: ask.edited_at };
    send(`asks/${ask.id}/answer`, body, "Answered.");
  }

  function reply() {
    if (text.value.trim()) {
      send(`issues/${ask.issue_key}/comments`, { ask_id: ask.id, body: text.value }, "Replied.");
    } else {
      error.textContent = "Write your question first.";
      text.focus();
    }
  }

  const ticked = (card) => [...card.querySelectorAll(":checked")].map((box) => box.value);
  const kept = old ? ticked(old) : [];
  const options = ask.options.map((option) => {
    const words = make("span", {}, make("b", {}, option.label), make("small", {}, option.description));
    if (!ask.multiple) {
      return make("button.option", { type: "button", onclick: () => answer([option.value]) }, words);
    }
    const box = { type: "checkbox", value: option.value, checked: kept.includes(option.value) };
    return make("label.option", {}, make("input", box), words);
  });
  const replyHint = "Write back and leave the question open";
  controls.append(
    make("div.options", {}, ...options),
    make("div.write", {}, text,
      make(ask.multiple || !options.length ? "button.primary" : "button", {}, "Answer"),
      make("button.plain", { type: "button", title: replyHint, onclick: reply }, "Ask back"),
    ),
  );

  const reworded = old && (old.editedAt !== ask.edited_at || old.querySelector(".changed"));
  const urgent = ["high", "blocking"].includes(ask.urgency);
  const element = make("form.ask", { id: `ask-${ask.id}`, tabIndex: -1 },
    make("p.meta", {},
      make("b", {}, ask.from.name),
      ask.issue_title && make("span.tag", { title: ask.issue_title }, ask.issue_key),
      urgent && make(`span.tag.${ask.urgency}`, {}, ask.urgency),
      ask.edited_at && make("span.tag.high", {}, "edited"),
      ask.waiting_on === "agent" && make("span.tag", {}, "agent’s turn"),
      time(ask.at),
    ),
    make("h3", { id: `question-${ask.id}`, dir: "auto" }, ask.question),
    ...ask.replies.map((each) => make("p.reply", {}, make("b", {}, each.from.name), " ", each.text)),
    reworded && warning(),
    controls,
    error,
  );
  element.editedAt = ask.edited_at;
  element.setAttribute("aria-labelledby", `question-${ask.id}`);
  element.onsubmit = (event) => {
    event.preventDefault();
    answer(ticked(element));
  };
  return element;
}

/** Someone who is typing an answer does not see the question change above it. */
function warning() {
  const confirm = make("button", { type: "button" }, "I have read it");
  const line = make("p.changed", { role: "alert" }, "The agent changed this question.", confirm);
  confirm.onclick = () => {
    const element = confirm.form;
    line.remove();
    element.querySelector(".error").textContent = "";
    element.focus();
    [...list.children].forEach(settle);
  };
  return line;
}

function textBox() {
  const text = make("textarea", { rows: 1, ariaLabel: "Your answer" });
  sendOnEnter(text);
  return text;
}
