// Texts and labels reach the page only as text nodes, so markup in them stays text.
"use strict";

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;
const CLOSING = /^([.,!?;:)،؛؟。]+|n't|'(s|re|ve|ll|d|m))$/;

const byId = (id) => document.getElementById(id);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function colouredWords(words) {
  // The floor keeps a text of weak words pale.
  const strongest = Math.max(0.1, ...words.map((word) => Math.abs(word.weight)));
  return words.flatMap((word, at) => {
    const span = element("span", word.text);
    const colour = word.weight > 0 ? "60 150 255" : "255 140 0";
    span.style.background = `rgb(${colour} / ${(0.7 * Math.abs(word.weight)) / strongest})`;
    span.title = word.weight.toFixed(2);
    const joined = !at || CLOSING.test(word.text) || UNSPACED.test(words[at - 1].text + word.text);
    return joined ? [span] : [" ", span];
  });
}

function probabilityRow([label, probability]) {
  const bar = element("progress");
  bar.value = probability;
  const percent = `${(100 * probability).toFixed(1)}%`;
  const name = element("th", element("bdi", label));
  return element("tr", name, element("td", percent), element("td", bar));
}

function show(explanation) {
  byId("label").textContent = explanation.label;
  byId("for").textContent = explanation.label;
  byId("against").textContent = explanation.against;
  byId("unknown").hidden = !explanation.no_known_words;
  byId("overruled").hidden = explanation.log_odds >= 0;
  byId("words").replaceChildren(...colouredWords(explanation.words));
  const rows = Object.entries(explanation.probabilities).map(probabilityRow);
  byId("probabilities").replaceChildren(...rows);
  byId("result").hidden = false;
}

async function classify(event) {
  event.preventDefault();
  byId("submit").disabled = true;
  byId("result").hidden = true;
  byId("error").textContent = "";
  try {
    const response = await fetch("explain", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ text: byId("text").value }),
    });
    const reply = await response.json();
    if (response.ok) show(reply);
    else byId("error").textContent = reply.error;
  } catch {
    byId("error").textContent = "The server does not answer. Is sentlab serve still running?";
  }
  byId("submit").disabled = false;
}

byId("form").addEventListener("submit", classify);
byId("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("submit").click();
});
