"use strict";
const REACH_PX = 18;  // of a finger, around a dot
const DRAG_PX = 6;
const LEAST_VIEW_M = 1;
const MOST_SCALE_PX = 130;

const cards = JSON.parse(document.getElementById("cards").textContent);
const dialog = document.getElementById("card");
const next = document.getElementById("next");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The small picture in the page shows at once. The whole one takes its place if it lies beside the page.
function pictureOf(number) {
  const card = cards[number];
  const small = card.picture ?? document.querySelector(`[data-card="${number}"] img`)?.src;
  if (!small && !card.file) return element("p", {className: "muted"}, "No picture of this one was kept.");
  const picture = element("img", {alt: card.title, src: small ?? card.file});
  picture.onerror = () => picture.replaceWith(element("p", {className: "muted"}, `Its picture is ${card.file}.`));
  if (small && !card.file.startsWith("unsure/")) {  // whose boxes are drawn on the small one alone
    element("img", {onload: () => { picture.src = card.file; }, src: card.file});
  }
  return picture;
}

// Shows one of several observations, which lie too close together for a finger to tell apart.
function show(numbers, index = 0) {
  const card = cards[numbers[index]];
  const facts = {
    "Confidence": card.confidence,
    "Severity": card.severity,
    "Place": card.place && element("a", {href: `geo:${card.place.replace(" ", "")}`}, card.place),
    "Time, UTC": card.time,
    "Source": card.link ? element("a", {href: card.link, target: "_blank"}, card.source) : card.source,
    "Id": card.id,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  const list = element("dl", {}, ...known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  dialog.querySelector("b").textContent = card.title;
  dialog.querySelector("div").replaceChildren(pictureOf(numbers[index]), list);
  next.hidden = numbers.length < 2;
  next.textContent = `${index + 1} of ${numbers.length} \u203a`;
  next.onclick = () => show(numbers, (index + 1) % numbers.length);
  if (!dialog.open) dialog.showModal();
}

function roundDown(metres) {
  const power = 10 ** Math.floor(Math.log10(metres));
  return Number(([5, 2, 1].find(each => each * power <= metres) * power).toPrecision(1));
}

class FieldMap {
  constructor(frame) {
    this.frame = frame;
    this.svg = frame.querySelector("svg");
    this.dots = JSON.parse(frame.dataset.dots);  // x, y, its card, and 1 for a finding
    this.whole = this.svg.getAttribute("viewBox").split(" ").map(Number);
    this.view = this.whole;
    this.pointers = new Map();
    this.draggedPx = 0;
    for (const button of frame.querySelectorAll("[data-zoom]")) {
      button.onclick = () => this.zoomToMiddle(Number(button.dataset.zoom));
    }
    this.svg.addEventListener("wheel", event => {
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.3 : 1 / 1.3, this.metresAt(event.clientX, event.clientY));
    }, {passive: false});
    this.svg.onpointerdown = event => {
      if (!this.pointers.size) this.draggedPx = 0;
      this.pointers.set(event.pointerId, event);
      this.svg.setPointerCapture(event.pointerId);
    };
    this.svg.onpointermove = event => this.drag(event);
    this.svg.onpointerup = this.svg.onpointercancel = event => this.pointers.delete(event.pointerId);
    this.svg.onclick = event => this.open(event);
    new ResizeObserver(() => this.look(this.view)).observe(frame);
    this.look(this.whole);
  }

  get pixelsPerMetre() {
    return this.svg.getScreenCTM().a;
  }

  metresAt(clientX, clientY) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
  }

  look(view) {
    this.view = view;
    this.svg.setAttribute("viewBox", view.join(" "));
    this.frame.classList.toggle("zoomed", view !== this.whole);
    const start = new DOMPoint(0, 0).matrixTransform(this.svg.getScreenCTM());
    const box = this.svg.getBoundingClientRect();
    Object.assign(this.frame.querySelector(".start").style, {left: `${start.x - box.x}px`, top: `${start.y - box.y}px`});
    const metres = roundDown(MOST_SCALE_PX / this.pixelsPerMetre);
    const scale = this.frame.querySelector(".scale");
    scale.textContent = metres >= 1000 ? `${metres / 1000} km` : `${metres} m`;
    scale.style.width = `${metres * this.pixelsPerMetre}px`;
  }

  zoomToMiddle(factor) {
    const [left, top, width, height] = this.view;
    this.zoom(factor, {x: left + width / 2, y: top + height / 2});
  }

  // The place `fixed` stays where it is on the screen.
  zoom(wanted, fixed) {
    const [left, top, width, height] = this.view;
    const factor = Math.min(wanted, Math.max(width, height) / LEAST_VIEW_M);
    if (width >= this.whole[2] * factor) return this.look(this.whole);
    this.look([fixed.x - (fixed.x - left) / factor, fixed.y - (fixed.y - top) / factor, width / factor, height / factor]);
  }

  drag(now) {
    const before = this.pointers.get(now.pointerId);
    if (!before) return;
    this.pointers.set(now.pointerId, now);
    const apart = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);
    this.draggedPx += apart(now, before);
    const other = [...this.pointers.values()].find(each => each !== now);
    if (other) {
      this.zoom(apart(now, other) / Math.max(1, apart(before, other)), this.metresAt(other.clientX, other.clientY));
    } else if (this.view !== this.whole) {
      const [left, top, width, height] = this.view;
      const scale = this.pixelsPerMetre;
      this.look([left - (now.clientX - before.clientX) / scale, top - (now.clientY - before.clientY) / scale, width, height]);
    }
  }

  open(event) {
    if (this.draggedPx > DRAG_PX) return;
    const at = this.metresAt(event.clientX, event.clientY);
    const scale = this.pixelsPerMetre;
    const near = this.dots
      .map(([x, y, card, isFinding]) => ({card, isFinding, px: scale * Math.hypot(x - at.x, y - at.y)}))
      .filter(dot => dot.px <= REACH_PX);
    const rank = dot => dot.px - (dot.isFinding ? DRAG_PX : 0);  // a finding is drawn over its neighbours
    if (near.length) show(near.sort((one, other) => rank(one) - rank(other)).map(dot => dot.card));
  }
}

document.getElementById("close").onclick = () => dialog.close();
dialog.onclick = event => event.target === dialog && dialog.close();
for (const gallery of document.querySelectorAll(".gallery")) {
  const buttons = [...gallery.querySelectorAll("[data-card]")];
  const numbers = buttons.map(button => Number(button.dataset.card));
  buttons.forEach((button, index) => { button.onclick = () => show(numbers, index); });
}
for (const frame of document.querySelectorAll(".map")) new FieldMap(frame);
