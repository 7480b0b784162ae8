import {h} from './dom.js';
import {isBad, statusOf} from './format.js';

/** The most items for each size of cell. */
const pitches = [[60, 18], [300, 12], [1500, 8], [12000, 5], [Infinity, 2]];
const maxWidth = 640;
/** The opacity of the states that ask for no attention. */
const quiet = {succeeded: 0.6, skipped: 0.4, planned: 0.35};

/** Shows the items of a folded loop, a cell for each. */
export class Mosaic {
  #steps = [];
  #painted = '';

  constructor(choose) {
    this.element = h('canvas', {
      class: 'mosaic', 'aria-hidden': true,
      click: event => {
        const step = this.#stepAt(event);
        if (step) choose(step);
      },
      pointermove: event => {
        const step = this.#stepAt(event);
        this.element.title = step ? `${step.label}: ${statusOf(step)}` : '';
      },
    });
  }

  /** Returns the size for so many items, at least that wide. */
  static measure(count, leastWidth) {
    const [, pitch] = pitches.find(([most]) => count <= most);
    const columns = Math.floor(Math.max(leastWidth, Math.min(maxWidth, pitch * Math.sqrt(2.5 * count))) / pitch);
    return {pitch, columns, width: columns * pitch, height: Math.ceil(count / columns) * pitch};
  }

  #stepAt({offsetX, offsetY}) {
    const {pitch, columns} = this.size;
    return this.#steps[Math.floor(offsetY / pitch) * columns + Math.min(columns - 1, Math.floor(offsetX / pitch))];
  }

  paint(steps, size, model) {
    this.#steps = steps;
    this.size = size;
    const canvas = this.element, style = getComputedStyle(document.body);
    const key = [model.revision, size.width, size.height, style.color].join();
    if (key === this.#painted) return;
    this.#painted = key;

    const density = steps.length > 12000 ? 1 : 2 * devicePixelRatio;
    Object.assign(canvas, {width: size.width * density, height: size.height * density});
    Object.assign(canvas.style, {width: `${size.width}px`, height: `${size.height}px`});
    const context = canvas.getContext('2d');
    context.scale(density, density);
    const {pitch, columns} = size, gap = Math.min(3, Math.floor(pitch / 4));
    const colours = {};
    const cell = (index, colour, grow = 0) => {
      context.fillStyle = colours[colour] ??= style.getPropertyValue(`--${colour}`);
      context.beginPath();
      context.roundRect(index % columns * pitch - grow, Math.floor(index / columns) * pitch - grow, pitch - gap + 2 * grow, pitch - gap + 2 * grow, pitch / 6 + grow);
      context.fill();
    };
    steps.forEach((step, index) => {
      context.globalAlpha = model.matches && !model.matches.has(step) ? 0.12 : quiet[step.state] ?? 1;
      cell(index, step.state);
    });
    // Small cells that matter are drawn again, larger, so that one in thousands can be seen.
    context.globalAlpha = 1;
    const chosen = model.chosenPath, grow = pitch < 12 ? 1.5 : 0;
    steps.forEach((step, index) => {
      if (!isBad(step) || !grow) return;
      cell(index, 'surface', grow + 1);
      cell(index, step.state, grow);
    });
    const index = steps.findIndex(step => chosen.includes(step));
    if (index >= 0) {
      cell(index, 'text', grow + 1.5);
      cell(index, steps[index].state, grow - 0.5);
    }
  }
}
