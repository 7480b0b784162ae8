// Building elements. Strings only ever become text nodes or attribute values.

const svgNamespace = 'http://www.w3.org/2000/svg';

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else setAttribute(element, name, value);
  }
  element.append(...children.flat().filter(child => child || child === 0));
  return element;
}

/** Returns an element. A function among the attributes listens to the event of that name. */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(svgNamespace, tag), attributes, children);

export const byId = id => document.getElementById(id);

// The setters leave alone what is right already, so an update costs only what it changes and keeps the user's selection.

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setAttribute(element, name, value) {
  if (value === undefined || value === null) element.removeAttribute(name);
  else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
}

/** Replaces an element's children with what build returns, unless data is as it was the last time. */
export function setChildren(element, data, build) {
  const key = JSON.stringify(data);
  if (element.builtFrom === key) return;
  element.builtFrom = key;
  element.replaceChildren(...[build()].flat(2).filter(Boolean));
}

export function icon(name) {
  return svg('svg', {class: 'icon', 'aria-hidden': true, 'data-icon': name}, svg('use', {href: `#i-${name}`}));
}

export function setIcon(element, name) {
  setAttribute(element, 'data-icon', name);
  setAttribute(element.firstChild, 'href', `#i-${name}`);
}

export function iconButton(name, label, click) {
  return h('button', {class: 'quiet', title: label, 'aria-label': label, click}, icon(name));
}

/** What stands in for content that is not there. */
export function blank(title, ...lines) {
  return h('div', {class: 'blank'}, h('h2', {}, title), lines.filter(Boolean).map(line => h('p', {}, line)));
}

export function searchBox(label, value, input) {
  const field = h('input', {type: 'search', placeholder: label, 'aria-label': label, spellcheck: false, value, input: () => input(field.value)});
  return {field, element: h('label', {class: 'search'}, icon('search'), field, h('kbd', {}, '/'))};
}

export const meter = () => h('span', {class: 'meter'}, h('span'));

/** Fills a meter from a workflow's progress, such as "3/10". One that succeeded has no work left, whatever was counted. */
export function setMeter(element, {progress = '', phase}) {
  const [done, total] = progress.split('/').map(Number);
  element.firstChild.style.width = `${phase === 'Succeeded' ? 100 : total > 0 ? Math.min(100, 100 * done / total) : 0}%`;
}
