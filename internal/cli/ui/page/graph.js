// The graph: cards for steps, boxes for what holds steps, and edges inside each box.

import {h, icon, setAttribute, setChildren, setIcon, setText, svg} from './dom.js';
import {count, elapsed, isActive, statusOf} from './format.js';
import {layout} from './layout.js';
import {census, isMosaic, isSimpleRetry, maxCards, repeats} from './model.js';
import {Mosaic} from './mosaic.js';
import {Viewport} from './viewport.js';

const cardHeight = 46, headHeight = 40, padding = 12, joinSize = 8;
const minWidth = 164, maxWidth = 280;
const maxOpenDepth = 5;

const ruler = new OffscreenCanvas(1, 1).getContext('2d');
const widths = new Map();

function textWidth(text) {
  if (!widths.has(text)) {
    ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
    widths.set(text, Math.ceil(ruler.measureText(text).width));
  }
  return widths.get(text);
}

export class GraphView {
  /** Whether each box is unfolded, for those that the user has decided on. */
  #unfolded = new Map();
  #elements = new Map();
  #layouts = new Map();
  #drawn = null;
  #shape = null;

  constructor(model, choose) {
    Object.assign(this, {model, choose});
    this.legend = h('p', {class: 'legend'});
    this.scene = h('div', {class: 'scene', role: 'tree', 'aria-label': 'Steps'}, this.legend);
    this.viewport = new Viewport(this.scene);
    this.element = this.viewport.element;
  }

  press(key) {
    return this.viewport.press(key);
  }

  isUnfolded(step) {
    return this.#elements.get(step.id)?.form === 'box';
  }

  unfold(step, unfolded) {
    this.#unfolded.set(step.id, unfolded);
    this.#drawn = null;
    this.update();
  }

  reveal(step) {
    for (let {box} = step; box; box = box.box) this.#unfolded.set(box.id, true);
    this.#drawn = null;
    this.update();
    const element = this.#elements.get(step.id);
    if (element) this.viewport.reveal(element.head ?? element);
  }

  /** The steps that the arrow keys pass through. */
  sequence(shape = this.#shape) {
    if (!shape?.parts) return [];
    const parts = new Map(shape.parts.toSorted((a, b) => a.y - b.y || a.x - b.x).map(part => [part.step, part]));
    const steps = shape.mosaic ? shape.step.inside : [...parts.keys()];
    return steps.filter(step => step.kind !== 'join').flatMap(step => [step, ...parts.has(step) ? this.sequence(parts.get(step)) : []]);
  }

  update() {
    if (this.#drawn !== this.model.revision) {
      this.#drawn = this.model.revision;
      this.#shape = this.#measureContents(this.model.root, this.#openBoxes());
      setText(this.legend, this.#shape.mosaic ? `A cell for each step, as they are too many for edges: ${census(this.model.root)}` : '');
    }
    const stale = new Set(this.#elements.keys());
    this.#drawContents(this.scene, this.#shape, stale);
    for (const id of stale) {
      this.#elements.get(id).remove();
      this.#elements.delete(id);
    }
    this.viewport.resize(this.#shape);
  }

  #shown(box) {
    return isMosaic(box) ? this.model.notable(box) : box.inside;
  }

  /** Boxes start unfolded, outermost first, until maxCards show. */
  #openBoxes() {
    const open = new Set(), queue = [[this.model.root, 0]];
    let room = maxCards - this.#shown(this.model.root).length;
    for (const [box, depth] of queue) {
      // Items and attempts are alike, so only one is worth the room: the first item that went wrong, or the last attempt.
      const sample = box.kind === 'retry' || box.inside.length === 1 ? box.inside.at(-1) : box.inside.find(item => item.troubled);
      for (const step of this.#shown(box)) {
        if (step.inside.length === 0) continue;
        const size = this.#shown(step).length;
        const wanted = !isSimpleRetry(step) && depth < maxOpenDepth && size <= room && (!repeats(box) || step === sample);
        if (!(this.#unfolded.get(step.id) ?? wanted)) continue;
        room -= size;
        open.add(step);
        queue.push([step, depth + 1]);
      }
    }
    return open;
  }

  #measure(step, open) {
    if (step.kind === 'join') return {step, form: 'join', width: joinSize, height: joinSize};
    const width = Math.min(maxWidth, Math.max(minWidth, textWidth(step.label) + (step.inside.length > 0 ? 78 : 54)));
    if (!open.has(step)) return {step, form: 'card', width, height: cardHeight};
    const least = Math.max(width + 50, repeats(step) ? 290 : 0) - 2 * padding;
    const contents = this.#measureContents(step, open, least);
    return {...contents, form: 'box', width: contents.width + 2 * padding, height: contents.height + headHeight + padding};
  }

  #measureContents(box, open, leastWidth = 0) {
    const parts = this.#shown(box).map(step => this.#measure(step, open));
    const indexes = new Map(parts.map(({step}, i) => [step.id, i]));
    const edges = isMosaic(box) ? [] : parts.flatMap(({step}, to) =>
      (step.after ?? []).map(id => [indexes.get(id), to]).filter(([from]) => from !== undefined && from !== to));
    if (edges.length === 0) { // cards in rows look best at one width
      const cards = parts.filter(part => part.form === 'card'), widest = Math.max(0, ...cards.map(card => card.width));
      for (const card of cards) card.width = widest;
    }

    const key = JSON.stringify([parts.map(part => [part.width, part.height]), edges]);
    if (this.#layouts.get(box.id)?.key !== key) this.#layouts.set(box.id, {key, ...layout(parts, edges)});
    const laid = this.#layouts.get(box.id);

    const mosaic = isMosaic(box) ? Mosaic.measure(box.inside.length, Math.max(leastWidth, laid.width)) : null;
    const width = Math.max(leastWidth, laid.width, mosaic?.width ?? 0);
    const left = Math.round((width - laid.width) / 2), top = mosaic ? mosaic.height + (parts.length > 0 ? 10 : 0) : 0;
    parts.forEach((part, i) => Object.assign(part, {x: left + laid.corners[i].x, y: top + laid.corners[i].y}));
    const lines = edges.map(([, to], i) => ({to: parts[to].step, path: pathOf(laid.routes[i], left)}));
    lines.sort((a, b) => isActive(a.to) - isActive(b.to)); // so that the coloured ones are on top
    return {step: box, parts, lines, mosaic, width, height: top + laid.height};
  }

  #drawContents(body, shape, stale) {
    body.edges ??= body.appendChild(svg('svg', {class: 'edges', 'aria-hidden': true}));
    const lines = shape.lines.map(({to, path}) => [path, to.state, Boolean(to.hook), to.kind === 'join']);
    setChildren(body.edges, lines, () => lines.map(([{line, head}, state, hook, join]) =>
      svg('g', {'data-state': join ? null : state, class: hook ? 'hook' : null}, svg('path', {d: line}), !join && svg('path', {class: 'arrow', d: head}))));
    if (shape.mosaic) {
      body.mosaic ??= new Mosaic(this.choose);
      if (!body.mosaic.element.parentNode) body.append(body.mosaic.element);
      body.mosaic.paint(shape.step.inside, shape.mosaic, this.model);
    } else {
      body.mosaic?.element.remove();
    }
    for (const part of shape.parts) this.#draw(body, part, stale);
  }

  #draw(body, shape, stale) {
    const {step, form} = shape;
    stale.delete(step.id);
    let element = this.#elements.get(step.id);
    if (element?.form !== form) {
      element?.remove();
      this.#elements.set(step.id, element = this.#create(step.id, form));
    }
    if (element.parentNode !== body) body.append(element);
    const frame = `left:${shape.x}px;top:${shape.y}px;width:${shape.width}px;height:${shape.height}px`;
    if (element.frame !== frame) element.style.cssText = element.frame = frame;
    if (form === 'join') return;

    const [mark, name, note, toggle] = element.head.children, {matches} = this.model;
    setAttribute(element, 'data-state', step.state);
    setAttribute(element, 'aria-selected', step.id === this.model.chosenId);
    setAttribute(element, 'aria-expanded', step.inside.length > 0 ? form === 'box' : null);
    setAttribute(element, 'aria-label', `${step.label}: ${statusOf(step)}`);
    setAttribute(element.head, 'title', [step.label, statusOf(step), step.message].filter(Boolean).join('\n'));
    element.classList.toggle('dim', Boolean(matches) && step.inside.length === 0 && !matches.has(step));
    setIcon(mark, step.state);
    setText(name, step.label);
    setText(note, caption(step, form));
    toggle.hidden = step.inside.length === 0;
    if (form === 'box') this.#drawContents(element.lastChild, shape, stale);
  }

  #create(id, form) {
    if (form === 'join') return Object.assign(h('div', {class: 'join'}), {form});
    const step = () => this.model.byId.get(id);
    const toggle = event => {
      event.stopPropagation();
      this.unfold(step(), form !== 'box');
    };
    const head = h('div', {class: 'head', click: () => this.choose(step()), dblclick: toggle},
      icon('planned'), h('strong'), h('small'),
      h('button', {class: 'quiet fold', tabindex: -1, 'aria-label': form === 'box' ? 'Fold' : 'Unfold', click: toggle}, icon('chevron')));
    return Object.assign(h('div', {class: form, role: 'treeitem'}, head, form === 'box' && h('div', {class: 'body', role: 'group'})), {form, head});
  }
}

function caption(step, form) {
  const size = step.inside.length;
  if (step.state === 'planned') return step.notes?.at(-1) ?? 'not started';
  if (step.state === 'skipped' || step.state === 'pending') return step.phase.toLowerCase();
  if (step.state === 'suspended') return `${elapsed(step)} · waiting`;
  let detail = step.notes?.[0];
  if (step.kind === 'retry' && size > 1) detail = count(size, 'attempt');
  else if (step.kind === 'group' && form === 'box' && isMosaic(step)) detail = census(step);
  else if (step.kind === 'loop' && step.progress) detail = form === 'box' ? `${step.progress} · ${census(step)}` : step.progress;
  else if (step.kind === 'loop') detail = form === 'box' ? census(step) : count(size, 'item');
  else if (step.kind === 'group' && form === 'card') detail = count(step.inside.filter(({kind}) => kind !== 'join').length, 'step');
  return [elapsed(step), detail].filter(Boolean).join(' · ');
}

/** Draws an edge through its vertical runs, with a curve from each to the next. */
function pathOf(runs, left) {
  const arrow = 5;
  let line = '', x, y;
  runs.forEach(([runX, top, bottom], i) => {
    const last = i === runs.length - 1, nextX = runX + left, nextY = last ? top - arrow : top;
    line += i === 0 ? `M${nextX} ${top}` : `C${x} ${y + (nextY - y) * 0.6} ${nextX} ${nextY - (nextY - y) * 0.6} ${nextX} ${nextY}`;
    line += `V${bottom - (last ? 1 : 0)}`;
    [x, y] = [nextX, bottom];
  });
  return {line, head: `M${x - 3.5} ${y - arrow - 1}h7L${x} ${y}z`};
}
