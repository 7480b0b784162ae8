// The panel beside the graph: the chosen step, or else the workflow as a whole.

import {read} from './api.js';
import {h, icon, iconButton, setAttribute, setChildren, setIcon, setText} from './dom.js';
import {downloadButton} from './download.js';
import {count, elapsed, isBad, moment, number, statusOf} from './format.js';
import {LogView} from './log.js';
import {census, isMosaic, isSimpleRetry, pathTo} from './model.js';

const maxLinks = 12;

export class Panel {
  #details = {};
  #asked = '';
  #logged = '';
  #stopDetails = null;
  #stopLog = null;

  /** place is {namespace, name}. choose takes a step, or nothing for the workflow. decision holds a waiting step's buttons. */
  constructor(place, model, choose, signal, decision) {
    Object.assign(this, {place, model, choose, signal});
    this.mark = icon('planned');
    this.title = h('h2');
    this.path = h('small');
    this.close = iconButton('close', 'Close (Esc)', () => choose());
    this.facts = h('dl', {class: 'facts'});
    this.sections = h('div');
    this.log = h('div', {class: 'log-place'});
    this.element = h('aside', {class: 'panel', 'aria-label': 'Details'},
      h('header', {}, this.mark, h('div', {}, this.title, this.path),
        iconButton('widen', 'Enlarge or shrink', () => this.element.classList.toggle('wide')), this.close),
      h('div', {class: 'details', tabindex: 0}, this.facts, decision, this.sections), this.log);
  }

  update(workflow, overview) {
    const step = this.model.chosen;
    // A retry stands for its last attempt.
    const source = step && isSimpleRetry(step) && step.inside.at(-1) || step;
    this.#ask(source);
    this.#follow(source?.kind === 'step' && source.phase && source.state !== 'skipped' ? source : null);
    const subject = step ?? workflow;
    setAttribute(this.element, 'data-state', subject.state);
    setIcon(this.mark, subject.state);
    setText(this.title, step?.label ?? 'Overview');
    setText(this.path, pathTo(step?.box).map(box => box.label).join(' › '));
    this.mark.toggleAttribute('hidden', !step);
    this.close.hidden = !step;
    if (step) this.#showStep(step);
    else this.#showWorkflow(workflow, overview);
  }

  #showWorkflow(workflow, overview) {
    const {failures, all} = this.model;
    this.#showFacts([
      ['Status', statusOf(workflow)], ['Reason', workflow.suspended && workflow.reason],
      ['Created', moment(workflow.created)], ['Finished', moment(workflow.finished)], ['Duration', elapsed(workflow)],
      ['Steps', all.length > 0 && number(all.filter(step => step.inside.length === 0).length)],
    ]);
    setChildren(this.sections, [workflow.message, overview, failures.length, linkKeys(failures)], () => [
      message(workflow, workflow.message),
      this.#links(count(failures.length, 'failed step'), failures),
      fields('Conditions', overview.conditions), fields('Parameters', overview.parameters, {source: {...this.place, side: 'inputs'}}),
      fields('Outputs', overview.outputs, {source: this.place}), fields('Labels', overview.labels, {style: 'stacked'}),
    ]);
  }

  #showStep(step) {
    const details = this.#details;
    this.#showFacts([
      ['Status', statusOf(step) + (details.exitCode && details.exitCode !== '0' ? `, exit code ${details.exitCode}` : '') + (details.cacheHit ? ', from the cache' : '')],
      [step.phase ? 'Template' : 'Plan', step.notes?.join(', ')],
      ['Started', moment(step.started)], ['Duration', elapsed(step)],
      ['Contains', step.kind !== 'retry' && step.phase && census(step)], ['Pod', details.pod], ['Node', details.host],
    ]);
    const attempts = step.kind === 'retry' && step.inside.length > 1 ? step.inside.toReversed() : [];
    const failed = step.kind === 'retry' ? [] : step.inside.filter(isBad);
    const before = !step.phase || isMosaic(step.box ?? this.model.root) ? this.model.before(step) : [];
    const text = step.kind === 'retry' ? step.message : details.message ?? step.message;
    setChildren(this.sections, [step.id, step.state, text, details, failed.length, linkKeys([...attempts, ...failed]), linkKeys(before)], () => [
      message(step, text), details.failure && h('p', {class: 'message'}, details.failure),
      this.#links(count(attempts.length, 'attempt'), attempts), this.#links(`${number(failed.length)} failed`, failed),
      this.#links('Follows', before), fields('Inputs', details.inputs, {source: {...this.place, step: details.id, side: 'inputs'}}),
      fields('Outputs', details.outputs, {source: {...this.place, step: details.id}}),
    ]);
  }

  #showFacts(all) {
    const facts = all.filter(([, value]) => value);
    setChildren(this.facts, facts.map(([name]) => name), () => facts.map(([name]) => [h('dt', {}, name), h('dd', {'data-fact': name})]));
    facts.forEach(([, value], i) => setText(this.facts.children[2 * i + 1], value));
  }

  #links(title, steps) {
    if (steps.length === 0) return null;
    return h('section', {class: 'links'}, h('h3', {}, title),
      steps.slice(0, maxLinks).map(step => h('button', {'data-state': step.state, click: () => this.choose(this.model.byId.get(step.id))},
        icon(step.state), h('strong', {}, step.label), h('small', {}, step.message))),
      steps.length > maxLinks && h('small', {}, `and ${number(steps.length - maxLinks)} more`));
  }

  /** Fetches what the graph lacks, whenever the step has changed. */
  async #ask(step) {
    const key = step?.phase ? JSON.stringify([step.id, step.phase, step.message, step.started]) : '';
    if (key === this.#asked) return;
    this.#asked = key;
    if (this.#details.id !== step?.id) this.#details = {};
    this.#stopDetails?.abort();
    if (!key) return;
    this.#stopDetails = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#stopDetails.signal]);
    const show = details => {
      this.#details = {...details, id: step.id};
      if (this.model.chosen) this.#showStep(this.model.chosen);
    };
    const failure = await read('step', {...this.place, step: step.id}, signal, show);
    if (!failure || signal.aborted) return;
    show({failure: `Inputs and outputs cannot be read: ${failure.message}`});
    if (failure.reason !== 'NotFound') this.#asked = null; // the next tick tries again
  }

  #follow(step) {
    const key = step ? `${step.id} ${step.started}` : '';
    if (key === this.#logged) return;
    this.#logged = key;
    this.#stopLog?.abort();
    this.#stopLog = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#stopLog.signal]);
    const log = step && new LogView({...this.place, step: step.id});
    this.log.replaceChildren(...log ? [log.element] : []);
    log?.follow(signal);
  }
}

const linkKeys = steps => steps.slice(0, maxLinks).map(step => [step.id, step.state, step.message]);

const message = (subject, text) => text && h('p', {class: isBad(subject) ? 'message bad' : 'message'}, text);

/** source is the query for the artifacts among them, less the name. */
function fields(title, list, {style = '', source} = {}) {
  if (!list?.length) return null;
  return h('section', {}, h('h3', {}, title),
    h('dl', {class: `fields ${style}`}, list.flatMap(({name, value, download}) =>
      [h('dt', {}, name), h('dd', {}, value, download && downloadButton({...source, artifact: name}))])));
}
