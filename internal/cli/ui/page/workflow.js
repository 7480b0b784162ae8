// One workflow: its head, the graph or the timeline, and the panel.

import {Actions} from './actions.js';
import {follow} from './api.js';
import {archiveLink} from './archive.js';
import {blank, h, icon, meter, searchBox, setAttribute, setChildren, setIcon, setMeter, setText} from './dom.js';
import {elapsed, iconOf, now, number, statusOf, workflowState} from './format.js';
import {GraphView} from './graph.js';
import {Model} from './model.js';
import {Panel} from './panel.js';
import {advance, amend, href} from './route.js';
import {showFailure, showLive} from './shell.js';
import {TimelineView} from './timeline.js';

export class WorkflowView {
  #model = new Model();
  #workflow = null;
  #overview = {};
  #why = [];
  /** What is shown in place of the workflow, and in place of its steps. */
  #absence = blank('Loading…');
  #unreadable = '';
  /** When the last stream ended, and with it what we know. */
  #watchedUntil = 0;
  /** The steps that a held key runs through are not worth a place in the history. */
  #keyHeld = false;

  constructor({namespace, name, options}, signal) {
    const choose = step => this.#choose(step);
    this.place = {namespace, name, archived: options.archived ?? ''};
    this.actions = new Actions(this.place, this.#model, choose, signal);
    this.views = new Map([['Graph', new GraphView(this.#model, choose)], ['Timeline', new TimelineView(this.#model, choose)]]);
    this.panel = new Panel(this.place, this.#model, choose, signal, this.actions.decision);
    this.search = searchBox('Find a step', '', query => {
      this.#model.search(query);
      this.update();
    });
    this.#build();
    this.restore(options);
    follow('workflow', this.place, signal, {
      receive: (change, first) => this.#receive(change, first),
      end: () => this.#watchedUntil = now(),
      fail: failure => {
        this.#absence = showFailure(failure, this.#workflow !== null);
        this.update();
      },
    });
  }

  /** Shows the step and the view that the address names, as after Back. */
  restore({step = '', view}) {
    this.#model.choose(step);
    this.#switchTo(view === 'timeline' ? 'Timeline' : 'Graph');
  }

  #build() {
    this.mark = icon('planned');
    this.status = h('span', {class: 'pill'});
    this.meter = meter();
    this.figures = h('span', {class: 'figures'});
    this.why = h('div', {class: 'why'});
    this.head = h('header', {class: 'summary'},
      h('div', {class: 'title'}, this.mark, h('h1', {}, this.place.name), this.status, this.meter, this.figures), this.why, this.actions.approvals);
    this.tabs = [...this.views.keys()].map(name => h('button', {click: () => this.#switchTo(name)}, name));
    this.failed = h('button', {class: 'failures', title: 'Go to the next failed step (f)', click: () => this.press('f')}, icon('failed'), h('span'));
    this.found = h('small', {role: 'status'});
    this.stage = h('div', {class: 'stage'});
    this.stageCover = h('div', {class: 'cover'});
    this.cover = h('div', {class: 'cover'});
    this.element = h('section', {class: 'workflow'},
      h('div', {class: 'main'}, this.head,
        h('div', {class: 'toolbar'}, h('div', {class: 'tabs'}, this.tabs), this.failed, this.found, this.search.element, this.actions.buttons),
        h('div', {class: 'stage-frame'}, this.stage, this.stageCover)),
      this.panel.element, this.cover);
  }

  #receive(change, first) {
    const opening = !this.#workflow;
    if (first) this.actions.refresh();
    if (change.why) {
      this.#why = change.why;
    } else if (change.absent) {
      // The server now takes it that we have no steps, so those that we show must go when it sends some.
      this.forget = true;
      this.#why = [];
      this.#absence = opening ? blank(`There is no workflow ${this.place.name} in ${this.place.namespace}`, 'It may have been deleted. This page will show it if it appears.', archiveLink(this.place)) : null;
      if (!opening) this.#markDeleted(first ? this.#watchedUntil : now());
      showLive(opening ? '' : 'This workflow has been deleted. You see its last state.');
    } else {
      const {uid, phase} = change.workflow;
      if (uid !== this.#workflow?.uid || phase !== this.#workflow.phase) this.#why = [];
      this.#workflow = {...change.workflow, state: workflowState(change.workflow)};
      this.#overview = change.overview ?? this.#overview;
      this.#unreadable = change.unreadable;
      this.#absence = null;
      this.#model.apply(change, first || this.forget);
      this.forget = false;
      showLive(this.place.archived && 'This is the record of a run, from the archive.');
    }
    this.update();
    if (opening && this.#model.chosen) this.view.reveal(this.#model.chosen);
  }

  #markDeleted(time) {
    const workflow = this.#workflow;
    if (workflow.state === 'deleted') return;
    const lastSeen = Math.max(time, workflow.started ?? 0);
    this.#workflow = {...workflow, state: 'deleted', gone: true, waits: null, suspended: false, message: workflow.finished && workflow.message, lastSeen};
    this.#model.abandon(lastSeen);
  }

  #switchTo(name) {
    this.view = this.views.get(name);
    amend({view: name === 'Graph' ? '' : name.toLowerCase()});
    for (const tab of this.tabs) setAttribute(tab, 'aria-pressed', tab.textContent === name);
    this.stage.replaceChildren(this.view.element);
    this.update();
    if (this.#model.chosen) this.view.reveal(this.#model.chosen);
  }

  #choose(step) {
    this.#model.choose(step?.id ?? '');
    (this.#keyHeld ? amend : advance)({step: step?.id});
    if (step) this.view.reveal(step);
    this.update();
  }

  update() {
    const workflow = this.#workflow, {failures, matches, all} = this.#model;
    setChildren(this.cover, this.#absence?.textContent ?? null, () => this.#absence);
    if (!workflow) return;
    setAttribute(this.head, 'data-state', workflow.state);
    setAttribute(this.head, 'data-waits', workflow.waits);
    setIcon(this.mark, iconOf(workflow));
    setText(this.status, statusOf(workflow));
    setMeter(this.meter, workflow);
    setText(this.figures, [workflow.progress, elapsed(workflow)].filter(Boolean).join(' · '));
    const why = workflow.state === 'succeeded' ? [] : this.#why;
    setChildren(this.why, why, () => why.map(({text, step}) =>
      h('p', {}, text, ' ', this.#model.byId.has(step) && h('button', {class: 'link', click: () => this.#choose(this.#model.byId.get(step))}, 'Show'))));
    this.failed.hidden = failures.length === 0;
    setText(this.failed.lastChild, `${number(failures.length)} failed`);
    setText(this.found, matches ? `${number(matches.size)} found` : '');
    setChildren(this.stageCover, [this.#unreadable, all.length > 0], () =>
      this.#unreadable ? blank('The steps cannot be read', this.#unreadable) : all.length === 0 && blank('No steps'));
    this.actions.update(workflow);
    this.view.update();
    this.panel.update(workflow, this.#overview);
  }

  /** Chooses the step that is so many places from the chosen one. */
  #advance(steps, by) {
    const at = steps.indexOf(this.#model.chosen);
    if (steps.length > 0) this.#choose(steps.at(at < 0 ? Math.min(by, 0) : (at + by) % steps.length));
  }

  press(key, held = false) {
    this.#keyHeld = held;
    const handled = this.#act(key);
    this.#keyHeld = false;
    return handled;
  }

  #act(key) {
    const {chosen, failures, matches} = this.#model;
    switch (key) {
      case 'g': this.#switchTo('Graph'); break;
      case 't': this.#switchTo('Timeline'); break;
      case 'f': this.#advance(failures, 1); break;
      case 'Enter': this.#advance([...matches ?? []], 1); break;
      case 'ArrowDown': this.#advance(matches ? [...matches] : this.view.sequence(), 1); break;
      case 'ArrowUp': this.#advance(matches ? [...matches] : this.view.sequence(), -1); break;
      case 'ArrowRight': if (chosen) this.view.unfold(chosen, true); break;
      case 'ArrowLeft':
        if (chosen && this.view.isUnfolded(chosen)) this.view.unfold(chosen, false);
        else if (chosen?.box) this.#choose(chosen.box);
        break;
      case 'Escape':
        if (chosen) this.#choose();
        else location.hash = href({namespace: this.place.namespace, options: {list: this.place.archived && 'archive'}});
        break;
      default: return this.view.press(key);
    }
    return true;
  }
}
