// The keep and drop controls of an audit's page, and the exclusion list that they make.
const bar = document.getElementById("bar");
const link = document.getElementById("save");
const choices = [...document.querySelectorAll(".choice")];
const DIGESTS_IN_A_LINE = 8;
let isSaved = true;

const isDropped = choice => choice.querySelector("input[value=drop]").checked;

function exclusionList() {
  const lines = [bar.dataset.header, ...choices.filter(isDropped).map(choice => choice.dataset.line)];
  // Whoever saves the page has decided on every finding in it, so those that are not listed count as kept.
  const digests = [...bar.dataset.reviewed.split(" "), ...choices.map(choice => choice.dataset.digest)];
  const reviewed = [...new Set(digests.filter(Boolean))].sort();
  for (let start = 0; start < reviewed.length; start += DIGESTS_IN_A_LINE) {
    lines.push([bar.dataset.mark, ...reviewed.slice(start, start + DIGESTS_IN_A_LINE)].join(" "));
  }
  return lines.join("\n") + "\n";
}

function update() {
  for (const choice of choices) choice.classList.toggle("dropped", isDropped(choice));
  document.getElementById("count").textContent = `${choices.filter(isDropped).length} of ${choices.length} dropped`;
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([exclusionList()], {type: "text/plain;charset=utf-8"}));
}

function changed() {
  isSaved = false;
  update();
}

for (const button of document.querySelectorAll("button[data-all]")) {
  button.addEventListener("click", () => {
    const inputs = button.closest("section").querySelectorAll(`input[value=${button.dataset.all}]`);
    for (const input of inputs) input.checked = true;
    changed();
  });
}
for (const picture of document.querySelectorAll(".choice .large")) {
  picture.addEventListener("click", () => {
    picture.closest(".choice").classList.toggle("enlarged");
    picture.scrollIntoView({block: "nearest"});
  });
}
document.addEventListener("change", changed);
link.addEventListener("click", () => { isSaved = true; });
window.addEventListener("beforeunload", event => { if (!isSaved) event.preventDefault(); });
window.addEventListener("pageshow", update);  // by then the browser has restored the controls of a reloaded page
update();
