// The list of workflows.

import {follow} from './api.js';
import {blank, h, icon, meter, setAttribute, setIcon, setMeter, setText} from './dom.js';
import {duration, elapsed, iconOf, isBad, matcher, moment, now, number, statusOf, workflowState} from './format.js';
import {href} from './route.js';
import {showFailure, showLive} from './shell.js';
import {TableView} from './table.js';

const filters = new Map([
  ['All', () => true],
  ['Running', ({state}) => ['pending', 'running', 'terminating'].includes(state)],
  ['Waiting', ({waits}) => Boolean(waits)],
  ['Suspended', ({state}) => state === 'suspended'],
  ['Failed', isBad],
  ['Succeeded', ({state}) => state === 'succeeded'],
]);

const newestFirst = (a, b) => b.created - a.created || (a.name < b.name ? -1 : 1);

/** A table whose rows are workflows, live or archived. */
export class RunsView extends TableView {
  constructor(route, session, layout) {
    super(route, session, {...layout, columns: ['Name', 'Status', 'Progress', 'Duration', 'Age', 'Message']});
  }

  newRow() {
    return h('a', {class: 'workflow-row'},
      h('span', {class: 'name'}, icon('planned'), h('strong'), h('small')),
      h('span', {class: 'status'}), h('span', {class: 'progress'}, meter(), h('span')), h('span'), h('span'), h('span', {class: 'note'}));
  }

  fill(row, wf) {
    const [name, status, progress, time, age, note] = row.children;
    setAttribute(row, 'href', this.addressOf(wf));
    setAttribute(row, 'data-waits', wf.waits);
    setIcon(name.firstChild, iconOf(wf));
    setText(name.children[1], wf.name);
    setText(name.children[2], this.namespace === '*' ? wf.namespace : '');
    setText(status, statusOf(wf));
    setMeter(progress.firstChild, wf);
    setText(progress.lastChild, wf.progress ?? '');
    setText(time, elapsed(wf));
    setText(age, duration(now() - wf.created, 1));
    setAttribute(age, 'title', moment(wf.created));
    setText(note, wf.note);
    setAttribute(note, 'title', wf.note);
  }
}

export class ListView extends RunsView {
  #byUID = new Map();
  #sorted = null;
  #problem = null;

  constructor(route, session, signal) {
    super(route, session, {section: '', searchLabel: 'Filter workflows', filters: [...filters.keys()]});
    follow('workflows', {namespace: this.scope}, signal, {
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
      wf.note = wf.suspended ? wf.reason ?? '' : wf.message ?? '';
      wf.text = [this.namespace === '*' ? wf.namespace : '', wf.name, statusOf(wf), wf.note].join(' ').toLowerCase();
      this.#byUID.set(wf.uid, wf);
    }
    this.#sorted = [...this.#byUID.values()].sort(newestFirst);
    this.#problem = null;
    showLive();
    this.update();
  }

  update() {
    const matches = matcher(this.query);
    const found = (this.#sorted ?? []).filter(wf => matches(wf.text));
    for (const tab of this.tabs) setText(tab.lastChild, number(found.filter(filters.get(tab.dataset.filter)).length));
    const shown = found.filter(filters.get(this.filter));
    this.show(shown, this.#problem ?? (shown.length > 0 ? null : this.#emptiness()));
  }

  #emptiness() {
    if (!this.#sorted) return blank('Loading…');
    if (this.#sorted.length > 0) return blank('No workflow matches', 'Try another filter.');
    return this.nothing('workflows', ['One appears here as soon as you run ', h('code', {}, 'tiphys submit FILE'), '.']);
  }

  addressOf(wf) {
    return href(wf);
  }
}
