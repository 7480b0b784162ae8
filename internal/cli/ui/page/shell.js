// What is around each view: the trail, the state of the connection, and notices.

import {blank, byId, h, icon, setAttribute, setText} from './dom.js';
import {href} from './route.js';

export function showTrail({namespace, name}) {
  const list = namespace === '*' ? 'All namespaces' : namespace;
  byId('trail').replaceChildren(
    icon('chevron'), h('a', {href: href({namespace})}, list),
    ...name ? [icon('chevron'), h('span', {}, name)] : []);
  document.title = `${name || list} · Tiphys`;
}

function show(link, label, notice) {
  setAttribute(document.body, 'data-link', link);
  setText(byId('link'), label);
  setText(byId('notice'), notice);
  byId('notice').hidden = !notice;
}

export const showConnecting = () => show('connecting', 'Connecting', '');

export const showLive = (notice = '') => show('live', 'Live', notice);

const titles = new Map([
  ['Token', 'This tab has no valid token'],
  ['Offline', 'Disconnected'],
  ['Forbidden', 'You may not see this'],
  ['Unauthorized', 'The cluster refused your credentials'],
  ['NotFound', 'This cluster has no workflows API'],
  ['BadRequest', 'This address is not valid'],
]);

const titleOf = failure => titles.get(failure.reason) ?? 'The cluster does not answer';

const adviceOn = failure => failure.reason === 'Token' ? 'Open the address that tiphys ui printed. Each start makes a new one.' : failure.message;

/** Tells of a failure: above what is shown, if anything is, and otherwise in the element that it returns. */
export function showFailure(failure, stale) {
  show('lost', 'Disconnected', stale ? `${titleOf(failure)}. What you see may be out of date. ${adviceOn(failure)}` : '');
  return stale ? null : blank(titleOf(failure), adviceOn(failure));
}
