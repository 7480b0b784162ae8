// The dialog in which a person confirms an action, and fills in its form.

import {post, read} from './api.js';
import {h, setText} from './dom.js';

/**
 * Asks, and resolves to the outcome once the action is done, or to nothing if it is cancelled. A refusal stays
 * in the dialog, with what was typed. order is sent with the answers, and form is the query for further fields.
 */
export function confirmAction({title, effect, verb, danger, order, form, entriesTitle, note, option}) {
  const closed = new AbortController();
  const problem = h('p', {class: 'message bad', role: 'alert'});
  const fields = h('div', {class: 'entries'});
  const message = note && h('input', {name: 'note', autocomplete: 'off', maxlength: 1000});
  const checkbox = option && h('input', {type: 'checkbox'});
  const confirm = h('button', {class: danger ? 'action primary danger' : 'action primary'}, verb);
  // The focus starts on Cancel, so that a key which is still down confirms nothing.
  const cancel = h('button', {type: 'button', class: 'action', autofocus: '', click: () => dialog.close()}, 'Cancel');
  let entries = [], outcome, sending = false;

  async function submit(event) {
    event.preventDefault();
    if (confirm.disabled) return;
    sending = confirm.disabled = cancel.disabled = true;
    setText(problem, '');
    const values = Object.fromEntries(entries.filter(entry => entry.isGiven()).map(entry => [entry.name, entry.control.value]));
    const answers = {values, message: message?.value, ...option && {[option.name]: checkbox.checked}};
    const failure = await post('act', {...order, ...answers}, answer => outcome = answer);
    sending = confirm.disabled = cancel.disabled = false;
    if (outcome) return dialog.close();
    const unsure = !failure || failure.reason === 'Offline' ? ' It is not known whether this was done, so look before you try again.' : '';
    setText(problem, `${failure?.message ?? 'The answer was cut short.'}${unsure}`);
  }

  async function loadForm() {
    confirm.disabled = true;
    const failure = await read('form', form, closed.signal, ({context = [], entries: wanted = []}) => {
      entries = wanted.map(newEntry);
      fields.replaceChildren(
        ...context.length > 0 ? [h('dl', {class: 'fields'}, context.flatMap(({name, value}) => [h('dt', {}, name), h('dd', {}, value)]))] : [],
        ...entries.length > 0 && entriesTitle ? [h('h3', {}, entriesTitle), ...entries.map(entry => entry.element)] : []);
      if (!entriesTitle) entries = [];
      confirm.disabled = false;
    });
    if (failure) setText(problem, failure.message);
  }

  const dialog = h('dialog', {class: 'confirm', 'aria-label': title, cancel: event => sending && event.preventDefault()},
    h('form', {submit}, h('h2', {}, title), h('p', {class: 'effect'}, effect), fields,
      note && h('label', {}, h('span', {}, note), message),
      option && h('label', {class: 'option'}, checkbox, option.label),
      problem, h('footer', {}, cancel, confirm)));
  document.body.append(dialog);
  dialog.showModal();
  addEventListener('hashchange', () => sending || dialog.close(), {signal: closed.signal});
  if (form) loadForm();
  return new Promise(resolve => dialog.addEventListener('close', () => {
    closed.abort();
    dialog.remove();
    resolve(outcome);
  }));
}

function newEntry({name, value, choices, description, required, fixed}) {
  const attributes = {name: `value-${name}`, required: required ? '' : null, disabled: fixed ? '' : null};
  let control;
  if (choices?.length > 0) {
    // If the value is none of the choices, a person must pick one where that is required, and may leave it otherwise.
    const options = choices.includes(value) ? choices : [required ? '' : value, ...choices];
    control = h('select', attributes, options.map(text => h('option', {value: text, selected: text === value ? '' : null}, text)));
  } else {
    control = h('textarea', {...attributes, rows: Math.min(value.split('\n').length, 6), spellcheck: false}, value);
  }
  const initial = control.value; // as the browser has changed its line ends
  return {
    name, control, isGiven: () => required || control.value !== initial,
    element: h('label', {}, h('span', {}, name, description && h('small', {}, description)), control),
  };
}
