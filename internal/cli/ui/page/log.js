// The log of one step, followed live.

import {read, sleep, whileVisible} from './api.js';
import {h, setText} from './dom.js';
import {number} from './format.js';

/** Lines are kept in blocks, so that the oldest can be dropped without touching the rest. */
const blockLines = 100;
const lasting = ['PodGone', 'NoPod', 'Forbidden', 'NotFound'];

export class LogView {
  #stop = null;
  #tail = Infinity;
  #unpainted = [];
  #lines = 0;
  #frame = 0;

  /** place is {namespace, name, step}. */
  constructor(place, signal) {
    Object.assign(this, {place, signal});
    this.containers = h('select', {'aria-label': 'Container', hidden: '', change: () => this.#start(this.containers.value)});
    this.status = h('small', {role: 'status'});
    this.text = h('pre', {tabindex: 0, 'aria-label': 'Log'});
    this.remark = h('p', {class: 'remark'});
    this.element = h('section', {class: 'log'}, h('header', {}, h('h3', {}, 'Log'), this.status, this.containers), this.text, this.remark);
    this.#start('');
  }

  #start(container) {
    this.#stop?.abort();
    this.#stop = new AbortController();
    whileVisible(AbortSignal.any([this.signal, this.#stop.signal]), async signal => {
      while (!signal.aborted) {
        const failure = await read('log', {...this.place, container}, signal, message => this.#receive(message, container));
        if (signal.aborted) return;
        this.#paint();
        setText(this.status, this.#lines >= this.#tail ? `last ${number(this.#tail)} lines` : '');
        setText(this.remark, failure ? sentence(failure.message) : this.#lines === 0 ? 'This step wrote nothing.' : '');
        if (!failure || lasting.includes(failure.reason)) return;
        await sleep(1500);
      }
    });
  }

  #receive({line, containers = [], tail}, container) {
    if (line !== undefined) {
      if (this.#unpainted.push(line) > 2 * this.#tail) this.#unpainted.splice(0, this.#tail);
      this.#frame ||= requestAnimationFrame(() => this.#paint());
      return;
    }
    // A stream starts with the tail again.
    [this.#tail, this.#lines, this.#unpainted] = [tail, 0, []];
    this.text.replaceChildren();
    setText(this.status, 'following');
    if (containers.length > 1 && this.containers.hidden) {
      this.containers.append(...containers.map(name => h('option', {selected: name === (container || 'main') ? '' : null}, name)));
      this.containers.hidden = false;
    }
  }

  #paint() {
    const {text} = this;
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    if (this.#unpainted.length === 0) return;
    const atEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 24;
    for (const line of this.#unpainted.splice(0).slice(-this.#tail)) {
      const block = text.lastChild?.childNodes.length < blockLines ? text.lastChild : text.appendChild(h('div'));
      block.append(`${line}\n`);
      this.#lines++;
    }
    for (; this.#lines >= this.#tail + blockLines; this.#lines -= blockLines) text.firstChild.remove();
    setText(this.remark, '');
    if (atEnd) text.scrollTop = text.scrollHeight;
  }
}

const sentence = text => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? '' : '.');
