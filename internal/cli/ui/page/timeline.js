// The timeline: a row for each step, with a bar from its start to its end.

import {h, icon, setAttribute, setChildren, setIcon, setText} from './dom.js';
import {duration, elapsed, endOf, statusOf} from './format.js';
import {census, isLong, isSimpleRetry, isSuperseded, pathOf, repeats} from './model.js';
import {VirtualList} from './virtual.js';

const tickSizes = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
const maxTicks = 7;

const byStart = (a, b) => (a.started ?? Infinity) - (b.started ?? Infinity) || a.order - b.order;

export class TimelineView {
  #unfolded = new Map();
  #listed = null;
  #rows = [];

  constructor(model, choose) {
    Object.assign(this, {model, choose});
    this.axis = h('div', {class: 'track'});
    this.list = new VirtualList({
      rowHeight: 30, attributes: {role: 'tree', 'aria-label': 'Steps'},
      create: () => this.#create(), update: (element, row) => this.#fill(element, row),
    });
    this.element = h('div', {class: 'timeline'},
      h('div', {class: 'step-row heading'}, h('span', {}, 'Step'), h('span', {class: 'time'}, 'Duration'), this.axis), this.list.element);
  }

  press() {
    return false;
  }

  isUnfolded(step) {
    const dull = isLong(step) || isSimpleRetry(step) && step.inside.length === 1 || isSuperseded(step);
    return step.inside.length > 0 && (this.#unfolded.get(step.id) ?? !dull);
  }

  unfold(step, unfolded) {
    this.#unfolded.set(step.id, unfolded);
    this.#listed = null;
    this.update();
  }

  reveal(step) {
    for (let {box} = step; box; box = box.box) {
      if (!isLong(box)) this.#unfolded.set(box.id, true);
    }
    this.#listed = null;
    this.update();
    const index = this.sequence().indexOf(step);
    if (index >= 0) this.list.reveal(index);
  }

  sequence() {
    return this.#rows.map(row => row.step);
  }

  update() {
    if (this.#listed !== this.model.revision) {
      this.#listed = this.model.revision;
      this.#rows = [];
      if (this.model.matches) this.#rows = [...this.model.matches].map(step => ({step, depth: 0, found: true}));
      else this.#add(this.model.root.inside.toSorted(byStart), 0);
    }
    let start = Infinity, end = 0;
    for (const step of this.model.root.inside) {
      if (step.started) [start, end] = [Math.min(start, step.started), Math.max(end, endOf(step))];
    }
    const span = Math.max(1, end - start);
    const tick = tickSizes.find(size => span / size <= maxTicks) ?? Math.ceil(span / maxTicks / 86400) * 86400;
    const ticks = Math.ceil(span / tick);
    Object.assign(this, {start, span: ticks * tick});
    this.element.style.setProperty('--ticks', ticks);
    setChildren(this.axis, [tick, ticks], () => Array.from({length: ticks}, (_, i) => h('span', {}, duration(i * tick))));
    this.list.show(this.#rows);
  }

  #add(steps, depth) {
    for (const step of steps) {
      if (step.kind === 'join') continue;
      this.#rows.push({step, depth});
      if (this.isUnfolded(step)) this.#add(repeats(step) ? step.inside : step.inside.toSorted(byStart), depth + 1);
      else if (isLong(step)) this.#add(this.model.notable(step), depth + 1);
    }
  }

  #create() {
    const toggle = event => {
      event.stopPropagation();
      this.unfold(element.step, !this.isUnfolded(element.step));
    };
    const element = h('div', {class: 'step-row', role: 'treeitem', click: () => this.choose(element.step)},
      h('span', {class: 'name'},
        h('button', {class: 'quiet fold', tabindex: -1, 'aria-label': 'Fold or unfold', click: toggle}, icon('chevron')),
        icon('planned'), h('strong'), h('small')),
      h('span', {class: 'time'}), h('span', {class: 'track'}, h('span', {class: 'bar'})));
    return element;
  }

  #fill(element, {step, depth, found}) {
    const [name, time, {firstChild: bar}] = element.children, [, mark, label, note] = name.children;
    element.step = step;
    setAttribute(element, 'data-state', step.state);
    setAttribute(element, 'aria-selected', step.id === this.model.chosenId);
    setAttribute(element, 'aria-level', depth + 1);
    setAttribute(element, 'aria-expanded', step.inside.length > 0 && !found ? this.isUnfolded(step) : null);
    setAttribute(element, 'title', [step.label, statusOf(step), step.message].filter(Boolean).join('\n'));
    name.style.paddingLeft = `${Math.min(depth, 10) * 16}px`;
    setIcon(mark, step.state);
    setText(label, step.label);
    setText(note, found ? pathOf(step.box) : isLong(step) ? census(step) : '');
    setText(time, elapsed(step));
    bar.hidden = !step.started || step.state === 'skipped';
    if (bar.hidden) return;
    bar.style.left = `${100 * (step.started - this.start) / this.span}%`;
    bar.style.width = `${100 * (endOf(step) - step.started) / this.span}%`;
  }
}
