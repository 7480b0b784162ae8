// The log of one step, followed live.

import {listen, sleep} from './api.js';
import {h, setAttribute, setChildren, setText} from './dom.js';
import {number} from './format.js';
import {Overlap} from './overlap.js';

/** Lines are kept in blocks, so that the oldest can be dropped without touching the rest. */
const blockLines = 100;
const lasting = ['PodGone', 'NoPod', 'NeverStarted', 'NotFound'];
const gapMark = '[Lines may be missing here: the connection was lost.]';

/** What has been read is never erased, as its pod may have gone since. */
export class LogView {
  /** The text of each container that has been shown. The one that the server chooses is under '' too. */
  #texts = new Map();
  #container = '';
  #signal = null;
  #stop = null;

  /** place is {namespace, name, step}. */
  constructor(place) {
    this.place = place;
    this.containers = h('select', {'aria-label': 'Container', hidden: '', change: () => this.#show(this.containers.value)});
    this.status = h('small', {role: 'status'});
    this.remark = h('p', {class: 'remark'});
    this.element = h('section', {class: 'log'}, h('header', {}, h('h3', {}, 'Log'), this.status, this.containers), h('pre'), this.remark);
  }

  /** Follows the log until signal ends, even in a hidden tab. The element must be in the page. */
  follow(signal) {
    this.#signal = signal;
    this.#show(this.#container);
  }

  async #show(container) {
    this.#container = container;
    this.#stop?.abort();
    this.#stop = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#stop.signal]);
    let text = this.#display(container);
    text.restorePosition();
    setText(this.remark, '');
    while (!signal.aborted) {
      const failure = await listen('log', {...this.place, container}, signal, message => {
        if (message.lines) {
          for (const line of message.lines) text.add(line);
          setText(this.remark, '');
          return;
        }
        text = this.#display(message.container);
        text.restart(message.tail);
        this.#offer(message);
        setText(this.status, 'following');
      });
      if (signal.aborted) return;
      text.paint();
      setText(this.status, text.isCut ? `last ${number(text.tail)} lines` : '');
      setText(this.remark, remarkOn(failure, text));
      if (!failure || lasting.includes(failure.reason)) return;
      await sleep(failure.reason === 'Forbidden' ? 10000 : 1500);
    }
  }

  #display(container = '') {
    if (!this.#texts.has(container)) this.#texts.set(container, new LogText());
    const text = this.#texts.get(container);
    if (!this.#container) this.#texts.set('', text);
    if (text.element !== this.element.children[1]) {
      this.element.children[1].replaceWith(text.element);
      text.restorePosition();
    }
    return text;
  }

  #offer({containers = [], container}) {
    const names = [...new Set([...containers, ...this.#texts.keys()])].filter(Boolean);
    setChildren(this.containers, names, () => names.map(name => h('option', {}, name)));
    this.containers.value = container;
    setAttribute(this.containers, 'hidden', names.length > 1 ? null : '');
  }
}

function remarkOn(failure, text) {
  if (!failure) return text.isEmpty ? 'This step wrote nothing.' : '';
  if (!text.isEmpty && ['PodGone', 'NotFound'].includes(failure.reason)) return 'The pod has gone. This is what was read before that.';
  // The next try goes on, with the same container or with the one after an init container.
  if (failure.reason === 'Interrupted' || !text.isEmpty && failure.reason === 'NotStarted') return '';
  const message = failure.reason === 'NotFound' ? 'the log went with the workflow' : failure.message;
  return message.charAt(0).toUpperCase() + message.slice(1) + (/[.?]$/.test(message.trim()) ? '' : '.');
}

/** The lines of one container, and the reader's place in them. */
class LogText {
  tail = Infinity;
  #unpainted = [];
  #painted = 0;
  #overlap = null;
  #frame = 0;
  /** Where the reader has scrolled to, or null at the end, which moves. */
  #position = null;
  #restoredTo = 0;

  constructor() {
    this.element = h('pre', {tabindex: 0, 'aria-label': 'Log', scroll: () => this.#notePosition()});
    new ResizeObserver(() => this.#position ?? this.restorePosition()).observe(this.element);
  }

  get isEmpty() {
    return this.#painted + this.#unpainted.length === 0;
  }

  get isCut() {
    return this.#painted >= this.tail;
  }

  /** Prepares for a stream, which starts with the tail again. */
  restart(tail) {
    this.tail = tail;
    this.paint();
    const lines = [...this.element.children].flatMap(block => [...block.childNodes].map(line => line.data.slice(0, -1)));
    this.#overlap = lines.length > 0 ? new Overlap(lines.filter(line => line !== gapMark)) : null;
  }

  add(line) {
    if (!this.#overlap) this.#append([line]);
    else if (this.#overlap.add(line)) this.#appendRest();
  }

  #appendRest() {
    const {rest, found} = this.#overlap;
    this.#overlap = null;
    this.#append(found ? rest : [gapMark, ...rest]);
  }

  #append(lines) {
    if (this.#unpainted.push(...lines) > 2 * this.tail) this.#unpainted.splice(0, this.tail);
    this.#frame ||= requestAnimationFrame(() => this.paint());
  }

  #notePosition() {
    const {scrollTop, clientHeight, scrollHeight, isConnected} = this.element;
    // The end also leaves the view when the panel's other parts grow, which is not the reader's doing.
    const stillFollows = this.#position === null && scrollTop >= this.#restoredTo;
    if (isConnected) this.#position = stillFollows || scrollTop + clientHeight >= scrollHeight - 24 ? null : scrollTop;
  }

  /** An element forgets its scrolling when it leaves the page. */
  restorePosition() {
    this.element.scrollTop = this.#position ?? this.element.scrollHeight;
    this.#restoredTo = this.element.scrollTop;
  }

  paint() {
    const {element} = this;
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    if (this.#unpainted.length === 0) return;
    this.#notePosition();
    if (this.#unpainted.length >= this.tail) { // Lines may have been dropped before these, so no older ones may seem to lead to them.
      element.replaceChildren();
      this.#painted = 0;
    }
    for (const line of this.#unpainted.splice(0).slice(-this.tail)) {
      const block = element.lastChild?.childNodes.length < blockLines ? element.lastChild : element.appendChild(h('div'));
      block.append(`${line}\n`);
      this.#painted++;
    }
    for (; this.#painted >= this.tail + blockLines; this.#painted -= blockLines) element.firstChild.remove();
    if (this.#position === null) this.restorePosition();
  }
}
