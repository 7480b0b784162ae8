// The list of archived runs. The archive filters them, and more come as the list is scrolled.

import {read, sleep} from './api.js';
import {blank, h} from './dom.js';
import {workflowState} from './format.js';
import {RunsView} from './list.js';
import {href} from './route.js';
import {showFailure, showLive} from './shell.js';

const phases = new Map([['All', ''], ['Failed', 'Failed Error'], ['Succeeded', 'Succeeded']]);

/** How long typing must pause before the archive is asked, and a failure before it is asked again, in milliseconds. */
const typingPause = 200, failurePause = 3000;

/** More are loaded once the end is this near, in pixels. */
const reach = 1000;

export const archiveLink = ({namespace, name}) =>
  h('a', {class: 'link', href: href({namespace, options: {list: 'archive', q: name}})}, 'Look in the archive');

export class ArchiveView extends RunsView {
  #runs = [];
  #problem = null;
  /** The reading of the present filter: the token of its next page, which is undefined after the last, and the way to end it. */
  #reading;

  constructor(route, session, signal) {
    super(route, session, {section: 'archive', searchLabel: 'Name begins with', filters: [...phases.keys()]});
    this.signal = signal;
    this.list.element.addEventListener('scroll', () => this.#loadMore());
    this.#restart(0);
  }

  narrow(choice) {
    this.#restart(typingPause);
    super.narrow(choice);
  }

  #restart(pause) {
    this.#reading?.stop.abort();
    const reading = this.#reading = {next: '', stop: new AbortController(), busy: true};
    this.#runs = [];
    setTimeout(() => {
      reading.busy = false;
      this.#loadMore();
    }, pause);
  }

  async #loadMore() {
    const reading = this.#reading, {scrollTop, scrollHeight, clientHeight} = this.list.element;
    const signal = AbortSignal.any([this.signal, reading.stop.signal]);
    if (signal.aborted || reading.busy || reading.next === undefined || scrollHeight - scrollTop - clientHeight > reach) return;
    reading.busy = true;
    const query = {namespace: this.scope, prefix: this.query.trim(), phases: phases.get(this.filter), continue: reading.next};
    const failure = await read('archive', query, signal, page => {
      const runs = (page.workflows ?? []).map(wf => ({...wf, state: workflowState({phase: wf.phase}), note: wf.message ?? ''}));
      this.#runs = [...this.#runs, ...runs];
      reading.next = page.continue;
      this.#problem = page.noHistory && blank('This cluster keeps no archive', 'The built-in store brings one, and so does a database.');
      showLive();
    });
    if (signal.aborted) return;
    if (failure) this.#problem = showFailure(failure, this.#runs.length > 0);
    this.update();
    if (failure) await sleep(failurePause);
    reading.busy = false;
    if (!document.hidden) this.#loadMore();
  }

  update() {
    this.show(this.#runs, this.#problem || (this.#runs.length > 0 ? null : this.#emptiness()));
    this.#loadMore();
  }

  #emptiness() {
    if (this.#reading.next !== undefined) return blank('Loading…');
    return this.query || this.filter !== 'All' ? blank('No archived run matches', 'Try another filter.') : this.nothing('archived runs');
  }

  addressOf({namespace, name, uid}) {
    return href({namespace, name, options: {archived: uid}});
  }
}
