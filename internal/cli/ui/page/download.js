// The button that downloads an artifact.

import {listen} from './api.js';
import {h, setText} from './dom.js';
import {size} from './format.js';

/** query names the artifact. A download goes on if the button goes, as when another step is chosen. */
export function downloadButton(query) {
  const status = h('small', {role: 'status'});
  const button = h('button', {class: 'link', 'aria-label': `Download ${query.artifact}`, click: download}, 'Download');

  async function download() {
    button.disabled = true;
    status.className = '';
    setText(status, 'Fetching…');
    let done = false;
    const failure = await listen('artifact', query, new AbortController().signal, ({bytes, ticket}) => {
      if (done) return;
      setText(status, ticket ? '' : `Fetching… ${size(bytes)}`);
      if (done = Boolean(ticket)) h('a', {href: `download/${ticket}`, download: ''}).click();
    });
    button.disabled = false;
    if (!failure) return;
    status.className = 'bad';
    setText(status, failure.message);
  }

  return h('span', {class: 'download'}, button, status);
}
