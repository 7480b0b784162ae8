import {h, iconButton} from './dom.js';

const margin = 28;
const minScale = 0.05, maxScale = 2;
/** The view does not by itself get smaller than can be read. */
const legibleScale = 0.62;

/** Pans and zooms a scene. It keeps the scene fitted until the user takes over. */
export class Viewport {
  #x = 0;
  #y = 0;
  #scale = 1;
  #size = {width: 0, height: 0};
  #steered = false;
  #pinned = null;

  constructor(scene) {
    this.scene = scene;
    this.element = h('div', {class: 'viewport', pointerdown: event => this.#drag(event)}, scene,
      h('div', {class: 'zoom'},
        iconButton('plus', 'Zoom in (+)', () => this.press('+')),
        iconButton('minus', 'Zoom out (-)', () => this.press('-')),
        iconButton('fit', 'Zoom to fit (0)', () => this.press('0'))));
    this.element.addEventListener('wheel', event => this.#wheel(event), {passive: false});
    new ResizeObserver(() => this.resize(this.#size)).observe(this.element);
  }

  resize(size) {
    this.#size = size;
    if (this.#steered) return;
    this.#fit(legibleScale);
    if (this.#pinned?.isConnected) this.reveal(this.#pinned);
  }

  press(key) {
    const {clientWidth, clientHeight} = this.element;
    const factor = {'+': 1.25, '=': 1.25, '-': 0.8}[key];
    if (factor) this.#zoom(factor, clientWidth / 2, clientHeight / 2);
    else if (key === '0') this.#fit(minScale);
    else return false;
    return this.#steered = true;
  }

  /** Brings an element of the scene into sight. */
  reveal(element) {
    this.#pinned = element;
    const view = this.element.getBoundingClientRect(), it = element.getBoundingClientRect();
    const shift = (start, end, from, to) => start >= from && end <= to ? 0 : (from + to - start - end) / 2;
    this.#move(this.#x + shift(it.left, it.right, view.left, view.right), this.#y + shift(it.top, it.bottom, view.top, view.bottom));
  }

  #fit(least) {
    const {clientWidth, clientHeight} = this.element, {width, height} = this.#size;
    if (!clientWidth || !width) return;
    this.#scale = Math.max(least, Math.min(1, (clientWidth - 2 * margin) / width, (clientHeight - 2 * margin) / height));
    this.#move((clientWidth - width * this.#scale) / 2, Math.max(margin, (clientHeight - height * this.#scale) / 2));
  }

  #move(x, y) {
    this.#x = x;
    this.#y = y;
    this.scene.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${this.#scale})`;
  }

  #zoom(factor, x, y) {
    const before = this.#scale;
    this.#scale = Math.min(maxScale, Math.max(minScale, before * factor));
    this.#move(x - (x - this.#x) * this.#scale / before, y - (y - this.#y) * this.#scale / before);
  }

  #wheel(event) {
    event.preventDefault();
    this.#steered = true;
    const {left, top} = this.element.getBoundingClientRect();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
    if (event.ctrlKey || event.metaKey) this.#zoom(Math.exp(-Math.max(-25, Math.min(25, event.deltaY * unit)) / 100), event.clientX - left, event.clientY - top);
    else this.#move(this.#x - event.deltaX * unit, this.#y - event.deltaY * unit);
  }

  #drag(down) {
    if (down.button !== 0) return;
    const x = this.#x - down.clientX, y = this.#y - down.clientY;
    const drag = new AbortController(), {signal} = drag;
    addEventListener('pointermove', ({clientX, clientY}) => {
      // Capturing the pointer also keeps the release from being a click on a step.
      if (Math.hypot(clientX - down.clientX, clientY - down.clientY) > 4) this.element.setPointerCapture(down.pointerId);
      if (!this.element.hasPointerCapture(down.pointerId)) return;
      this.#steered = true;
      this.#move(x + clientX, y + clientY);
    }, {signal});
    for (const end of ['pointerup', 'pointercancel']) addEventListener(end, () => drag.abort(), {signal});
  }
}
