// The list of CronWorkflows.

import {act, actionButton, refusalsFor} from './actions.js';
import {follow} from './api.js';
import {blank, h, icon, setAttribute, setChildren, setIcon, setText} from './dom.js';
import {duration, matcher, moment, now, number} from './format.js';
import {href} from './route.js';
import {showFailure, showLive} from './shell.js';
import {TableView} from './table.js';

const states = new Map([['Active', 'pending'], ['Suspended', 'suspended'], ['Stopped', 'terminating'], ['Invalid', 'failed']]);

const byName = (a, b) => a.name.localeCompare(b.name) || a.namespace.localeCompare(b.namespace);

export class CronsView extends TableView {
  #crons = null;
  #problem = null;
  /** The refusals for each that has been in sight, by UID. */
  #refused = new Map();

  constructor(route, session, signal) {
    super(route, session, {
      section: 'crons', searchLabel: 'Filter crons', filters: ['All', ...states.keys()], rowClass: 'cron-row',
      columns: ['Name', 'Status', 'Schedule', 'Next', 'Last', 'Runs', 'Message', ''],
    });
    this.signal = signal;
    follow('crons', {namespace: this.scope}, signal, {
      receive: ({crons}, first) => {
        if (first) this.#refused.clear();
        this.#crons = crons.map(cron => ({...cron, state: states.get(cron.status)})).sort(byName);
        this.#problem = null;
        showLive();
        this.update();
      },
      fail: failure => {
        this.#problem = showFailure(failure, this.#crons !== null);
        this.update();
      },
    });
  }

  update() {
    const matches = matcher(this.query);
    const found = (this.#crons ?? []).filter(cron => matches([this.scope ? '' : cron.namespace, cron.name, cron.status, cron.note].join(' ').toLowerCase()));
    const having = filter => found.filter(({status}) => filter === 'All' || status === filter);
    for (const tab of this.tabs) setText(tab.lastChild, number(having(tab.dataset.filter).length));
    const shown = having(this.filter);
    this.show(shown, this.#problem ?? (shown.length > 0 ? null : this.#emptiness()));
  }

  #emptiness() {
    if (!this.#crons) return blank('Loading…');
    return this.#crons.length > 0 ? blank('No CronWorkflow matches', 'Try another filter.') : this.nothing('CronWorkflows');
  }

  newRow() {
    return h('div', {class: 'workflow-row cron-row'},
      h('a', {class: 'name', title: 'Show its workflows'}, icon('planned'), h('strong'), h('small')),
      h('span', {class: 'status'}), h('span', {class: 'schedule'}), h('span'), h('span'), h('span'), h('span', {class: 'note'}), h('span'));
  }

  fill(row, cron) {
    const [name, status, schedule, next, last, runs, note, button] = row.children;
    const say = (cell, text, title = text) => {
      setText(cell, text);
      setAttribute(cell, 'title', title);
    };
    setAttribute(name, 'href', this.addressOf(cron));
    setIcon(name.firstChild, cron.state);
    setText(name.children[1], cron.name);
    setText(name.children[2], this.scope ? '' : cron.namespace);
    setText(status, cron.status);
    say(schedule, cron.schedule, `${cron.schedule} in ${cron.zone}`);
    say(next, cron.next ? `in ${duration(cron.next - now())}` : '', moment(cron.next));
    say(last, cron.last ? `${duration(now() - cron.last, 1)} ago` : '', moment(cron.last));
    const counts = [[cron.active, 'active'], [cron.failed, 'failed'], [cron.succeeded, 'succeeded']];
    say(runs, counts.filter(([n]) => n > 0).map(([n, word]) => `${number(n)} ${word}`).join(' · '));
    say(note, cron.note ?? '');
    const [action, label] = cron.suspended ? ['resumeCron', 'Resume'] : ['suspendCron', 'Suspend'];
    const refusal = this.#refusalsOf(cron)[action];
    setChildren(button, [cron.uid, action, refusal], () => actionButton(label, refusal, () => act(action, cron)));
  }

  #refusalsOf(cron) {
    if (!this.#refused.has(cron.uid)) {
      this.#refused.set(cron.uid, {});
      refusalsFor(cron, this.signal, ['suspendCron', 'resumeCron']).then(refused => {
        this.#refused.set(cron.uid, refused);
        this.update();
      });
    }
    return this.#refused.get(cron.uid);
  }

  addressOf({namespace, name}) {
    return href({namespace, options: {q: `${name}-`}});
  }
}
