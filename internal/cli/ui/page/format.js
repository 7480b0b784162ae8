// Words and figures. Times are Unix seconds.

let stoppedAt = null;

export const now = () => stoppedAt ?? Date.now() / 1000;

/** Stops every clock at a time, since what is shown is known only up to then. With null they go again. */
export const stopClocks = time => stoppedAt = time;

export const number = n => n.toLocaleString('en');

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 3);
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

const units = [['d', 86400], ['h', 3600], ['m', 60], ['s', 1]];

/** Returns the largest parts of a span, as in "2m 5s". */
export function duration(seconds, parts = 2) {
  let left = Math.max(0, Math.floor(seconds));
  const first = units.findIndex(([, size]) => left >= size);
  if (first < 0) return '0s';
  return units.slice(first, first + parts).map(([unit, size]) => {
    const n = Math.floor(left / size);
    left %= size;
    return n > 0 && n + unit;
  }).filter(Boolean).join(' ');
}

/** How long a workflow or a step ran, or has run. */
export const elapsed = subject => subject.started && subject.state !== 'skipped' ? duration(endOf(subject) - subject.started) : '';

export const endOf = subject => subject.finished ?? subject.lastSeen ?? (isActive(subject) ? now() : subject.started);

export const moment = time => time ? new Date(time * 1000).toLocaleString(undefined, {dateStyle: 'medium', timeStyle: 'medium'}) : '';

// A state is a phase as the page tells it. It picks colours and icons, so it is never the status's own text.
const states = new Map([
  ['Running', 'running'], ['Succeeded', 'succeeded'], ['Failed', 'failed'], ['Error', 'error'], ['Skipped', 'skipped'], ['Omitted', 'skipped'],
]);

export function stepState({phase, kind}) {
  if (!phase) return 'planned';
  return kind === 'suspend' && phase === 'Running' ? 'suspended' : states.get(phase) ?? 'pending';
}

export function workflowState({phase, suspended, deleted}) {
  if (deleted) return 'terminating';
  return suspended ? 'suspended' : states.get(phase) ?? 'pending';
}

const stateNames = {planned: 'Not started', suspended: 'Suspended', terminating: 'Terminating', deleted: 'Deleted', unfinished: 'Unfinished'};

export const statusOf = ({state, phase, waits}) => stateNames[state] ?? (waits === 'approval' ? 'Waiting' : phase);

/** A workflow that waits for a person looks suspended, though it is not. */
export const iconOf = ({state, waits}) => state === 'running' && waits === 'approval' ? 'suspended' : state;

export const isBad = ({state}) => state === 'failed' || state === 'error';

export const isActive = ({state}) => ['pending', 'running', 'suspended', 'terminating'].includes(state);

/** Returns a test for whether a text, in lower case, has every word of the query. */
export function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return text => words.every(word => text.includes(word));
}
