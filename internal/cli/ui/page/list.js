// The list of workflows.

import {follow} from './api.js';
import {blank, h, icon, meter, searchBox, setAttribute, setChildren, setIcon, setMeter, setText} from './dom.js';
import {duration, elapsed, isBad, matcher, moment, now, number, statusOf, workflowState} from './format.js';
import {amend, href} from './route.js';
import {showFailure, showLive} from './shell.js';
import {VirtualList} from './virtual.js';

const filters = new Map([
  ['All', () => true],
  ['Running', ({state}) => ['pending', 'running', 'terminating'].includes(state)],
  ['Suspended', ({state}) => state === 'suspended'],
  ['Failed', isBad],
  ['Succeeded', ({state}) => state === 'succeeded'],
]);

const newestFirst = (a, b) => b.created - a.created || (a.name < b.name ? -1 : 1);

export class ListView {
  #byUID = new Map();
  #sorted = null;
  #problem = null;
  /** The UID of the row that the keyboard is on. */
  #cursor = null;

  constructor({namespace, options}, session, signal) {
    Object.assign(this, {namespace, session, query: options.q ?? '', filter: filters.has(options.show) ? options.show : 'All'});
    this.search = searchBox('Filter workflows', this.query, query => this.#narrow({query}));
    this.chooser = h('label', {class: 'namespace'});
    this.tabs = [...filters.keys()].map(filter =>
      h('button', {'data-filter': filter, click: () => this.#narrow({filter})}, filter, h('span', {class: 'count'})));
    this.list = new VirtualList({rowHeight: 44, attributes: {'aria-label': 'Workflows'}, create: newRow, update: (row, wf) => this.#fill(row, wf)});
    this.blank = h('div', {class: 'cover'});
    this.element = h('section', {class: 'workflows'},
      h('div', {class: 'toolbar'}, h('h1', {}, 'Workflows'), h('div', {class: 'tabs'}, this.tabs), this.chooser, this.search.element),
      h('div', {class: 'table'},
        h('div', {class: 'workflow-row heading'}, ['Name', 'Status', 'Progress', 'Duration', 'Age', 'Message'].map(name => h('span', {}, name))),
        this.list.element, this.blank));

    follow('workflows', {namespace: namespace === '*' ? '' : namespace}, signal, {
      receive: (change, first) => this.#receive(change, first),
      fail: failure => {
        this.#problem = showFailure(failure, this.#sorted !== null);
        this.update();
      },
    });
  }

  #receive({workflows = [], gone = []}, first) {
    if (first) this.#byUID.clear();
    for (const uid of gone) this.#byUID.delete(uid);
    for (const wf of workflows) {
      wf.state = workflowState(wf);
      wf.note = wf.suspended && wf.reason || wf.message || '';
      wf.text = [this.namespace === '*' ? wf.namespace : '', wf.name, statusOf(wf), wf.note].join(' ').toLowerCase();
      this.#byUID.set(wf.uid, wf);
    }
    this.#sorted = [...this.#byUID.values()].sort(newestFirst);
    this.#problem = null;
    showLive();
    this.update();
  }

  #narrow(choice) {
    Object.assign(this, choice);
    amend({q: this.query, show: this.filter === 'All' ? '' : this.filter});
    this.list.element.scrollTop = 0;
    this.update();
  }

  update() {
    const matches = matcher(this.query);
    const found = (this.#sorted ?? []).filter(wf => matches(wf.text));
    for (const tab of this.tabs) {
      setText(tab.lastChild, number(found.filter(filters.get(tab.dataset.filter)).length));
      setAttribute(tab, 'aria-pressed', tab.dataset.filter === this.filter);
    }
    this.list.show(found.filter(filters.get(this.filter)));
    const cover = this.#problem ?? this.#emptiness();
    setChildren(this.blank, cover?.textContent ?? null, () => cover);
    setChildren(this.chooser, this.session.namespaces ?? null, () => ['Namespace', this.#namespaceField()]);
  }

  #emptiness() {
    if (this.list.items.length > 0) return null;
    if (!this.#sorted) return blank('Loading…');
    if (this.#sorted.length > 0) return blank('No workflow matches', 'Try another filter.');
    return blank(this.namespace === '*' ? 'No workflows' : `No workflows in ${this.namespace}`,
      ['One appears here as soon as you run ', h('code', {}, 'tiphys submit FILE'), '.']);
  }

  /** Those who may not list namespaces type one. */
  #namespaceField() {
    const change = ({target}) => location.hash = href({namespace: target.value.trim() || '*'});
    const {namespaces} = this.session;
    if (!namespaces) return h('input', {value: this.namespace, spellcheck: false, change});
    return h('select', {change}, [...new Set(['*', ...namespaces, this.namespace])].map(name =>
      h('option', {value: name, selected: name === this.namespace ? '' : null}, name === '*' ? 'All' : name)));
  }

  #fill(row, wf) {
    const [name, status, progress, time, age, note] = row.children;
    setAttribute(row, 'href', href(wf));
    setAttribute(row, 'data-state', wf.state);
    setAttribute(row, 'aria-current', wf.uid === this.#cursor);
    setIcon(name.firstChild, wf.state);
    setText(name.children[1], wf.name);
    setText(name.children[2], this.namespace === '*' ? wf.namespace : '');
    setText(status, statusOf(wf));
    setMeter(progress.firstChild, wf.progress);
    setText(progress.lastChild, wf.progress ?? '');
    setText(time, elapsed(wf));
    setText(age, duration(now() - wf.created, 1));
    setAttribute(age, 'title', moment(wf.created));
    setText(note, wf.note);
    setAttribute(note, 'title', wf.note);
  }

  press(key) {
    const {items} = this.list;
    const at = items.findIndex(wf => wf.uid === this.#cursor);
    if (items.length === 0) return false;
    if (key === 'Enter') {
      location.hash = href(items[Math.max(at, 0)]);
      return true;
    }
    const to = {ArrowDown: Math.min(at + 1, items.length - 1), ArrowUp: Math.max(at - 1, 0), Home: 0, End: items.length - 1}[key];
    if (to === undefined) return false;
    this.#cursor = items[to].uid;
    this.list.reveal(to);
    return true;
  }
}

function newRow() {
  return h('a', {class: 'workflow-row'},
    h('span', {class: 'name'}, icon('planned'), h('strong'), h('small')),
    h('span', {class: 'status'}), h('span', {class: 'progress'}, meter(), h('span')), h('span'), h('span'), h('span', {class: 'note'}));
}
