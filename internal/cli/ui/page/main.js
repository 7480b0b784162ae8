// Starts the view that the address names, and passes it the keyboard and the clock.

import {listen, offerToken} from './api.js';
import {ArchiveView} from './archive.js';
import {CronsView} from './crons.js';
import {byId, setText} from './dom.js';
import {ListView} from './list.js';
import {amend, current, href, recallPlace, samePlace} from './route.js';
import {onReconnect, showConnecting, showTrail} from './shell.js';
import {WorkflowView} from './workflow.js';

const lists = new Map([['archive', ArchiveView], ['crons', CronsView]]);

let view, viewRoute, leave;
const session = {};

/** Resolves at the session's first message, or when there is none. The namespaces follow when the cluster has given them. */
function loadSession(signal) {
  return new Promise(resolve => {
    listen('session', {}, signal, message => {
      setText(byId('cluster'), message.cluster);
      resolve(Object.assign(session, message));
      view?.update();
    }).then(resolve);
  });
}

async function navigate() {
  if (view?.restore && samePlace(viewRoute, current())) return view.restore(current().options);
  leave?.abort();
  const {signal} = leave = new AbortController();
  view = null;
  showConnecting();
  const {token} = current().options;
  if (token) {
    amend({token: ''});
    if (await offerToken(token)) recallPlace();
  }
  await loadSession(signal);
  if (signal.aborted) return;
  const route = viewRoute = current();
  if (!route.namespace) history.replaceState(null, '', href(Object.assign(route, {namespace: session.namespace || '*'})));
  showTrail(route);
  view = route.name ? new WorkflowView(route, signal) : new (lists.get(route.options.list) ?? ListView)(route, session, signal);
  byId('view').replaceChildren(view.element);
  view.update();
}

const aliases = {j: 'ArrowDown', k: 'ArrowUp'};

function press(event) {
  const {target} = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector('dialog[open]')) return;
  let key = aliases[event.key] ?? event.key;
  if (target === view?.search.field) {
    if (event.key === 'Escape') return target.blur();
    if (!['Enter', 'ArrowDown', 'ArrowUp'].includes(key = event.key)) return;
  } else if (target.closest('input, select') || target.closest('a, button') && key === 'Enter' || target.closest('pre') && key.startsWith('Arrow')) {
    return;
  }
  if (key === '?') byId('keys').showModal();
  else if (key === '/') view?.search.field.select();
  else if (!view?.press(key, event.repeat)) return;
  event.preventDefault();
}

addEventListener('hashchange', navigate);
onReconnect(() => loadSession(leave.signal));
addEventListener('keydown', press);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => view?.update());
byId('show-keys').addEventListener('click', () => byId('keys').showModal());
byId('keys').addEventListener('click', () => byId('keys').close());
setInterval(() => document.hidden || view?.update(), 1000); // for ages and durations
navigate();
