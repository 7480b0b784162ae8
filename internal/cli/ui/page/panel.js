// The panel beside the graph: the chosen step, or else the workflow as a whole.

import {read} from './api.js';
import {h, icon, iconButton, setAttribute, setChildren, setIcon, setText} from './dom.js';
import {downloadButton} from './download.js';
import {count, elapsed, isBad, moment, number, statusOf} from './format.js';
import {LogView} from './log.js';
import {census, isMosaic, isSimpleRetry, pathOf} from './model.js';

const maxLinks = 12;
/** So many logs are kept, with the reader's place in each, for when their steps are chosen again. */
const maxLogs = 8;

export class Panel {
  #details = {};
  #asked = '';
  /** The logs by their step's key, the one shown last at the end. */
  #logs = new Map();
  #log = null;
  #workflow = {};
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
    this.#forgetEarlierRun(workflow);
    const step = this.model.chosen;
    // A retry stands for its last attempt.
    const source = step && isSimpleRetry(step) && step.inside.at(-1) || step;
    this.#ask(source);
    this.#follow(source?.kind === 'step' && source.phase && source.state !== 'skipped' ? source : null);
    const subject = step ?? workflow;
    setAttribute(this.element, 'data-state', subject.state);
    setAttribute(this.element, 'data-waits', subject.waits);
    setIcon(this.mark, subject.state);
    setText(this.title, step?.label ?? 'Overview');
    setText(this.path, pathOf(step?.box));
    this.mark.toggleAttribute('hidden', !step);
    this.close.hidden = !step;
    if (step) this.#showStep(step);
    else this.#showWorkflow(workflow, overview);
  }

  /** A retry, or a new workflow of the same name, gives its steps the IDs that the old ones had. A retry keeps what succeeded. */
  #forgetEarlierRun(workflow) {
    const earlier = this.#workflow;
    this.#workflow = workflow;
    if (workflow.uid === earlier.uid && workflow.run === earlier.run) return;
    for (const [key, {place}] of this.#logs) {
      if (workflow.uid !== earlier.uid || this.model.byId.get(place.step)?.state !== 'succeeded') this.#logs.delete(key);
    }
    [this.#details, this.#asked] = [{}, null];
  }

  #showWorkflow(workflow, overview) {
    const {failures, all} = this.model, text = !workflow.suspended && !workflow.waits && workflow.message;
    this.#showFacts([
      ['Status', statusOf(workflow)], ['Reason', workflow.suspended && workflow.reason],
      ['Created', moment(workflow.created)], ['Finished', moment(workflow.finished)], ['Duration', elapsed(workflow)],
      ['Steps', all.length > 0 && number(all.filter(step => step.inside.length === 0).length)],
    ]);
    setChildren(this.sections, [text, workflow.state, overview, failures.length, linkKeys(failures)], () => [
      message(workflow, text),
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
      ['Started', moment(step.started)], ['Duration', elapsed(step)], ['Progress', step.progress],
      ['Contains', step.kind !== 'retry' && step.phase && census(step)], ['Pod', details.pod], ['Node', details.host],
    ]);
    const attempts = step.kind === 'retry' && step.inside.length > 1 ? step.inside.toReversed() : [];
    const failed = step.failures?.filter(failure => failure !== step) ?? [];
    const before = !step.phase || isMosaic(step.box ?? this.model.root) ? this.model.before(step) : [];
    const text = step.kind === 'retry' ? step.message : details.message ?? step.message;
    setChildren(this.sections, [step.id, step.state, text, details, failed.length, linkKeys([...attempts, ...failed]), linkKeys(before)], () => [
      message(step, text), details.failure && h('p', {class: 'message'}, details.failure),
      this.#links(count(attempts.length, 'attempt'), attempts, step), this.#links(`${number(failed.length)} failed`, failed, step),
      this.#links('Follows', before, step.box), fields('Inputs', details.inputs, {source: {...this.place, step: details.id, side: 'inputs'}}),
      fields('Outputs', details.outputs, {source: {...this.place, step: details.id}}),
    ]);
  }

  #showFacts(all) {
    const facts = all.filter(([, value]) => value);
    setChildren(this.facts, facts.map(([name]) => name), () => facts.map(([name]) => [h('dt', {}, name), h('dd', {'data-fact': name})]));
    facts.forEach(([, value], i) => setText(this.facts.children[2 * i + 1], value));
  }

  /** Names each step by its path inside outer. */
  #links(title, steps, outer) {
    if (steps.length === 0) return null;
    return h('section', {class: 'links'}, h('h3', {}, title),
      steps.slice(0, maxLinks).map(step => h('button', {'data-state': step.state, title: pathOf(step), click: () => this.choose(this.model.byId.get(step.id))},
        icon(step.state), h('strong', {}, pathOf(step, outer)), h('small', {}, step.message))),
      steps.length > maxLinks && h('small', {}, `and ${number(steps.length - maxLinks)} more`));
  }

  /** Fetches what the graph lacks, whenever the step has changed. */
  async #ask(step) {
    const key = step?.phase ? JSON.stringify([keyOf(step), step.phase, step.message, step.finished]) : '';
    if (key === this.#asked) return;
    this.#asked = key;
    if (this.#details.key !== keyOf(step)) this.#details = {};
    this.#stopDetails?.abort();
    if (!key) return;
    this.#stopDetails = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#stopDetails.signal]);
    const show = details => {
      this.#details = {...details, id: step.id, key: keyOf(step)};
      if (this.model.chosen) this.#showStep(this.model.chosen);
    };
    const failure = await read('step', {...this.place, step: step.id}, signal, show);
    if (!failure || signal.aborted) return;
    const cause = failure.reason === 'NotFound' ? 'the workflow has been deleted' : failure.message;
    show({...this.#details, failure: `Inputs and outputs cannot be read: ${cause}`});
    if (failure.reason !== 'NotFound') this.#asked = null; // the next tick tries again
  }

  #follow(step) {
    const key = keyOf(step);
    const log = step && (this.#logs.get(key) ?? new LogView({...this.place, step: step.id}));
    if (log === this.#log) return;
    this.#log = log;
    this.#stopLog?.abort();
    this.log.replaceChildren(...log ? [log.element] : []);
    if (!log) return;
    this.#logs.delete(key);
    this.#logs.set(key, log);
    if (this.#logs.size > maxLogs) this.#logs.delete(this.#logs.keys().next().value);
    this.#stopLog = new AbortController();
    log.follow(AbortSignal.any([this.signal, this.#stopLog.signal]));
  }
}

/** Tells one run of a step from the next, which has the same ID. */
const keyOf = step => step?.phase ? `${step.id} ${step.started}` : '';

const linkKeys = steps => steps.slice(0, maxLinks).map(step => [step.id, step.state, step.message]);

const message = (subject, text) => text && h('p', {class: isBad(subject) ? 'message bad' : 'message'}, text);

/** source is the query for the artifacts among them, less the name. */
function fields(title, list, {style = '', source} = {}) {
  if (!list?.length) return null;
  return h('section', {}, h('h3', {}, title),
    h('dl', {class: `fields ${style}`}, list.flatMap(({name, value, download}) =>
      [h('dt', {}, name), h('dd', {}, value, download && downloadButton({...source, artifact: name}))])));
}
