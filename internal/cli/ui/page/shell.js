// What is around each view: the trail, the state of the connection, and notices.

import {blank, byId, h, icon, setAttribute, setText} from './dom.js';
import {now, stopClocks} from './format.js';
import {href, rememberPlace} from './route.js';

export function showTrail({namespace, name, options}) {
  const list = namespace === '*' ? 'All namespaces' : namespace;
  byId('trail').replaceChildren(
    icon('chevron'), h('a', {href: href({namespace})}, list),
    ...options.archived ? [icon('chevron'), h('a', {href: href({namespace, options: {list: 'archive'}})}, 'Archive')] : [],
    ...name ? [icon('chevron'), h('span', {}, name)] : []);
  document.title = `${name || list} · Tiphys`;
}

function show(link, label, notice) {
  stopClocks(link === 'lost' ? now() : null);
  setAttribute(document.body, 'data-link', link);
  setText(byId('link'), label);
  setText(byId('notice'), notice);
  byId('notice').hidden = !notice;
}

export const showConnecting = () => show('connecting', 'Connecting', '');

/** Calls back each time that the page is live again after a failure. */
export const onReconnect = callback => document.body.addEventListener('reconnect', callback);

export function showLive(notice = '') {
  const wasLost = document.body.dataset.link === 'lost';
  show('live', 'Live', notice);
  if (wasLost) document.body.dispatchEvent(new Event('reconnect'));
}

const titles = new Map([
  ['Token', 'This tab has no valid token'],
  ['Offline', 'Disconnected'],
  ['Forbidden', 'You may not see this'],
  ['Unauthorized', 'The cluster refused your credentials'],
  ['NotFound', 'This cluster has no workflows API'],
  ['NoRecord', 'This run is not in the archive'],
  ['BadRequest', 'This address is not valid'],
]);

const titleOf = failure => titles.get(failure.reason) ?? 'The cluster does not answer';

function adviceOn({reason, message}) {
  if (reason === 'Offline') return `${message} To come back here on another port, start it with this page's address as its argument.`;
  if (reason !== 'Token') return message;
  return 'Open the address that tiphys ui printed, and you will come back here. Each start makes a new one.';
}

/** Tells of a failure: above what is shown, if anything is, and otherwise in the element that it returns. */
export function showFailure(failure, stale) {
  if (failure.reason === 'Token') rememberPlace();
  show('lost', 'Disconnected', stale ? `${titleOf(failure)}. What you see may be out of date. ${adviceOn(failure)}` : '');
  return stale ? null : blank(titleOf(failure), adviceOn(failure));
}
