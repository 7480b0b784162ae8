// The buttons that act on a workflow, on a step that waits, or on a CronWorkflow.

import {read} from './api.js';
import {confirmAction} from './dialog.js';
import {h, setChildren} from './dom.js';
import {pathOf} from './model.js';
import {href} from './route.js';

/** Each returns what its dialog says. place is the query that names the workflow. */
const dialogs = {
  approve: ({name}, place, step) => ({
    verb: 'Approve', title: `Approve ${pathOf(step)}?`, effect: `${name} goes on from this step.`,
    form: {...place, step: step.id}, entriesTitle: 'Values to supply', note: 'Note (optional)',
  }),
  reject: ({name}, place, step) => ({
    verb: 'Reject', title: `Reject ${pathOf(step)}?`, effect: `The step fails, and ${name} goes on as after any failure. A retry asks again.`,
    form: {...place, step: step.id}, note: 'Note (optional)', danger: true,
  }),
  suspend: ({name}) => ({
    verb: 'Suspend', title: `Suspend ${name}?`, effect: 'Steps that are running go on, and nothing new starts.', note: 'Reason (optional)',
  }),
  resume: ({name, reason}) => ({
    verb: 'Resume', title: `Resume ${name}?`, effect: reason ? `It was suspended with the reason: ${reason}` : 'It goes on where it was suspended.',
  }),
  stop: ({name}) => ({
    verb: 'Stop', title: `Stop ${name}?`, effect: 'Steps that are running are stopped, and the workflow fails. Its exit handlers run.', danger: true,
  }),
  retry: ({name}, place) => ({
    verb: 'Retry', title: `Retry ${name}?`, form: place, entriesTitle: 'Parameters',
    effect: 'The steps that failed run again, and all that follows them. Their pods are deleted, and the new logs replace theirs.',
  }),
  resubmit: (workflow, place) => ({
    verb: 'Resubmit', title: `Resubmit ${workflow.name}?`, effect: 'A copy starts under another name.', form: place, entriesTitle: 'Parameters',
    option: hasFailed(workflow) && {name: 'memoized', label: 'Reuse the results of the steps that succeeded'},
  }),
  suspendCron: ({name}) => ({
    verb: 'Suspend', title: `Suspend ${name}?`, effect: 'It skips its slots until it is resumed. Its running workflows go on.', note: 'Reason (optional)',
  }),
  resumeCron: ({name}) => ({
    verb: 'Resume', title: `Resume ${name}?`, effect: 'It starts workflows again from its next slot.',
  }),
};

const hasFailed = ({phase}) => phase === 'Failed' || phase === 'Error';

/** Asks for an action on a workflow or a CronWorkflow, and goes to the workflow that it has started. */
export async function act(action, subject, place, step) {
  const {namespace, name, uid} = subject;
  const order = {action, namespace, name, uid, step: step?.id, started: step?.started};
  const outcome = await confirmAction({...dialogs[action](subject, place, step), order});
  if (outcome?.started && (outcome.started !== name || place.archived)) location.hash = href({namespace, name: outcome.started});
}

/** Resolves to the reason for each of the actions that the user may not take. */
export async function refusalsFor({namespace, name}, signal, actions) {
  let refused = {};
  await read('rights', {namespace, name, actions: actions.join(' ')}, signal, answer => ({refused} = answer));
  return refused;
}

/** A refused action keeps its button, which says why. */
export function actionButton(label, refusal, click, style = '') {
  return h('button', {class: `action ${style}`, 'aria-disabled': Boolean(refusal), title: refusal, click: () => refusal || click()}, label);
}

/** How many of the steps that wait for a person get buttons above the graph. Any suspend step has them in its panel. */
const maxApprovals = 3;

const onWorkflows = ['approve', 'reject', 'suspend', 'resume', 'stop', 'retry', 'revive', 'resubmit'];

const waits = step => step?.state === 'suspended';

export class Actions {
  #refused = {};
  #asking = null;
  #workflow = null;

  constructor(place, model, choose, signal) {
    Object.assign(this, {place, model, choose, signal});
    this.buttons = h('div', {class: 'actions'});
    this.approvals = h('div', {class: 'approvals'});
    this.decision = h('div', {class: 'actions decision'});
  }

  /** Asks for the user's rights again, as after a reconnection. */
  async refresh() {
    const asking = this.#asking = refusalsFor(this.place, this.signal, onWorkflows);
    const refused = await asking;
    if (asking !== this.#asking) return;
    this.#refused = refused;
    if (this.#workflow) this.update(this.#workflow);
  }

  update(workflow) {
    this.#workflow = workflow;
    const live = !workflow.gone && !this.place.archived;
    const refused = {...this.#refused, ...!live && {retry: this.#refused.retry && this.#refused.revive}};
    const offered = offersFor(workflow, live);
    setChildren(this.buttons, [offered, refused], () => offered.map(action =>
      actionButton(dialogs[action](workflow).verb, refused[action], () => act(action, this.#workflow, this.#placeOf(this.#workflow)))));

    const waiting = live ? this.model.all.filter(step => waits(step) && !step.timed) : [];
    const shown = waiting.slice(0, maxApprovals);
    setChildren(this.approvals, [shown.map(step => [step.id, pathOf(step)]), waiting.length, refused], () => [
      shown.map(step => h('div', {class: 'approval'},
        h('button', {class: 'link', click: () => this.choose(this.model.byId.get(step.id))}, pathOf(step)), this.#decisionButtons(step.id))),
      waiting.length > shown.length && h('small', {}, `and ${waiting.length - shown.length} more wait`),
    ]);
    const chosen = live && waits(this.model.chosen) ? this.model.chosen.id : null;
    setChildren(this.decision, [chosen, refused], () => chosen && this.#decisionButtons(chosen));
  }

  /** The form of a workflow that has gone comes from its record. */
  #placeOf({gone, uid}) {
    return gone ? {...this.place, archived: uid} : this.place;
  }

  #decisionButtons(id) {
    const decide = action => () => act(action, this.#workflow, this.place, this.model.byId.get(id));
    return [actionButton('Approve', this.#refused.approve, decide('approve'), 'primary'), actionButton('Reject', this.#refused.reject, decide('reject'))];
  }
}

function offersFor({phase, suspended, stopping, deleted}, live) {
  const failed = hasFailed({phase});
  if (!live || failed || phase === 'Succeeded') return failed && (!live || !deleted) ? ['retry', 'resubmit'] : ['resubmit'];
  if (stopping || deleted) return ['resubmit'];
  return [suspended ? 'resume' : 'suspend', 'stop', 'resubmit'];
}
