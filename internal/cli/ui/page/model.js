// A workflow's steps as a tree, kept up to date from the server's changes.

import {isActive, isBad, matcher, number, statusOf, stepState} from './format.js';

/** A loop of more items is folded. */
const foldAbove = 8;
/** So many of a folded loop's failed items stay in sight. */
const shownFailures = 3;
/** As many cards as a page lays out with ease. */
export const maxCards = 600;

export class Model {
  byId = new Map();
  root = {id: '', inside: []};
  /** Every step but the joins, each before those inside it. */
  all = [];
  /** The failed steps with no failed step inside, but for attempts that another followed. */
  failures = [];
  /** Counts the changes to the steps, to the choice and to the query. */
  revision = 0;
  chosenId = '';
  query = '';
  #matches = null;

  get chosen() {
    return this.byId.get(this.chosenId);
  }

  apply({steps = [], gone = []}, first) {
    if (!first && steps.length + gone.length === 0) return;
    if (first) this.byId.clear();
    for (const id of gone) this.byId.delete(id);
    for (const step of steps) {
      setState(step, stepState(step));
      this.byId.set(step.id, step);
    }
    this.root.inside = [];
    for (const step of this.byId.values()) step.inside = [];
    for (const step of this.byId.values()) {
      step.box = this.byId.get(step.parent);
      (step.box ?? this.root).inside.push(step);
    }
    this.all = [];
    this.failures = this.#index(this.root);
    this.search(this.query);
  }

  /** Ends the steps that were under way when their workflow was deleted. */
  abandon(time) {
    for (const step of this.all.filter(isActive)) {
      setState(step, 'unfinished');
      step.lastSeen = time;
    }
    this.search(this.query);
  }

  /** Orders what is in a box, and returns its failures. */
  #index(box) {
    box.inside.sort((a, b) => a.order - b.order);
    const found = box.inside.map(step => {
      if (step.kind !== 'join') this.all.push(step);
      const failures = this.#index(step);
      step.failures = failures;
      step.troubled = failures.length > 0;
      return failures;
    });
    if (isSimpleRetry(box)) return isBad(box) ? [box] : [];
    const failures = box.kind === 'retry' ? found.at(-1) ?? [] : found.flat();
    return failures.length === 0 && isBad(box) ? [box] : failures;
  }

  choose(id) {
    this.chosenId = id;
    this.revision++;
  }

  search(query) {
    const matches = matcher(this.query = query);
    this.#matches = query.trim() ? new Set(this.all.filter(step => matches(step.text))) : null;
    this.revision++;
  }

  /** The steps that the query finds, or null if there is no query. */
  get matches() {
    return this.#matches;
  }

  /** The boxes around the chosen step, and that step, outermost first. */
  get chosenPath() {
    return pathTo(this.chosen);
  }

  /** The steps that one waits for. */
  before(step) {
    const above = ({after = []}) => after.map(id => this.byId.get(id)).filter(Boolean);
    return above(step).flatMap(other => other.kind === 'join' ? above(other) : other);
  }

  /** The items of a folded box that are shown all the same. */
  notable(box) {
    const chosen = this.chosenPath;
    if (box.kind === 'retry') return box.inside.filter(step => !isSuperseded(step) || chosen.includes(step));
    let failures = 0;
    return box.inside.filter(step => step.troubled && failures++ < shownFailures || chosen.includes(step));
  }
}

function setState(step, state) {
  step.state = state;
  step.text = `${step.label} ${statusOf(step)} ${step.message ?? ''}`.toLowerCase();
}

export function pathTo(step) {
  const path = [];
  for (; step; step = step.box) path.unshift(step);
  return path;
}

const maxPartLength = 32;

/** Names a step by the boxes around it too, as in "each(3:oak) › saw", or with outer by those inside that one. */
export function pathOf(step, outer) {
  const path = pathTo(step).slice(pathTo(outer).length);
  // An item's label, like an attempt's, begins with that of its box.
  const labels = path.filter((box, i) => !path[i + 1]?.label.startsWith(`${box.label}(`)).map(({label}) => label);
  return labels.map((label, i) => i < labels.length - 1 ? abridged(label) : label).join(' › ');
}

/** Keeps the start, which has an item's index, and the end, which has an attempt's number. */
function abridged(label) {
  const letters = [...label];
  return letters.length > maxPartLength ? [...letters.slice(0, maxPartLength - 9), '…', ...letters.slice(-8)].join('') : label;
}

/** Whether a step is an attempt that another has followed. */
export const isSuperseded = step => step.box?.kind === 'retry' && step !== step.box.inside.at(-1);

/** Whether a box holds copies of one step. One that has not begun holds a single sample. */
export const repeats = box => Boolean(box.phase) && (box.kind === 'loop' || box.kind === 'retry');

export const isLong = box => repeats(box) && box.inside.length > foldAbove;

/** Whether a box is drawn as cells, with no edges. */
export const isMosaic = box => isLong(box) || box.inside.length > maxCards;

/** Whether a box holds only attempts at a plain step, and so can stand for that step. */
export const isSimpleRetry = box => box.kind === 'retry' && box.inside.every(step => step.inside.length === 0);

const censusOrder = ['failed', 'error', 'running', 'suspended', 'pending', 'unfinished', 'succeeded', 'skipped', 'planned'];
const censusWords = {error: 'in error', planned: 'not started'};

/** Counts a box's contents by state, as in "2 failed · 4,998 succeeded". */
export function census(box) {
  const counts = {};
  for (const {state, kind} of box.inside) {
    if (kind !== 'join') counts[state] = (counts[state] ?? 0) + 1;
  }
  return censusOrder.filter(state => counts[state]).map(state => `${number(counts[state])} ${censusWords[state] ?? state}`).join(' · ');
}
