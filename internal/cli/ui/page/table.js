// What the lists of workflows, archived runs and CronWorkflows share: the toolbar, the table and the keyboard.

import {blank, h, searchBox, setAttribute, setChildren} from './dom.js';
import {amend, href} from './route.js';
import {VirtualList} from './virtual.js';

const sections = [['', 'Workflows'], ['archive', 'Archive'], ['crons', 'Crons']];

/** A subclass has newRow(), fill(row, item) and addressOf(item), and its update calls show. */
export class TableView {
  /** The UID of the row that the keyboard is on. */
  #cursor = null;

  constructor({namespace, options}, session, {section, searchLabel, filters, columns, rowClass = ''}) {
    Object.assign(this, {namespace, session, section, query: options.q ?? '', filter: filters.includes(options.show) ? options.show : 'All'});
    this.search = searchBox(searchLabel, this.query, query => this.narrow({query}));
    this.chooser = h('label', {class: 'namespace'});
    this.tabs = filters.map(filter =>
      h('button', {'data-filter': filter, click: () => this.narrow({filter})}, filter, h('span', {class: 'count'})));
    const [, title] = sections.find(([list]) => list === section);
    this.list = new VirtualList({rowHeight: 44, attributes: {'aria-label': title}, create: () => this.newRow(), update: (row, item) => {
      setAttribute(row, 'data-state', item.state);
      setAttribute(row, 'aria-current', item.uid === this.#cursor);
      this.fill(row, item);
    }});
    this.blank = h('div', {class: 'cover'});
    const links = sections.map(([list, name]) => list === section ? h('h1', {}, name) : h('a', {href: href({namespace, options: {list}})}, name));
    this.element = h('section', {class: 'workflows'},
      h('div', {class: 'toolbar'}, h('nav', {class: 'sections'}, links), h('div', {class: 'tabs'}, this.tabs), this.chooser, this.search.element),
      h('div', {class: 'table'},
        h('div', {class: `workflow-row heading ${rowClass}`}, columns.map(name => h('span', {}, name))), this.list.element, this.blank));
  }

  /** The namespace as the server takes it. */
  get scope() {
    return this.namespace === '*' ? '' : this.namespace;
  }

  /** Says that the namespace has none of something. */
  nothing(plural, ...lines) {
    return blank(this.scope ? `No ${plural} in ${this.scope}` : `No ${plural}`, ...lines);
  }

  narrow(choice) {
    Object.assign(this, choice);
    amend({q: this.query, show: this.filter === 'All' ? '' : this.filter});
    this.list.element.scrollTop = 0;
    this.update();
  }

  /** cover, if there is one, stands in for the rows. */
  show(items, cover) {
    for (const tab of this.tabs) setAttribute(tab, 'aria-pressed', tab.dataset.filter === this.filter);
    this.list.show(items);
    setChildren(this.blank, cover?.textContent ?? null, () => cover);
    setChildren(this.chooser, this.session.namespaces ?? null, () => ['Namespace', this.#namespaceField()]);
  }

  /** Those who may not list namespaces type one. */
  #namespaceField() {
    const change = ({target}) => location.hash = href({namespace: target.value.trim() || '*', options: {list: this.section}});
    const {namespaces} = this.session;
    if (!namespaces) return h('input', {value: this.namespace, spellcheck: false, change});
    return h('select', {change}, [...new Set(['*', ...namespaces, this.namespace])].map(name =>
      h('option', {value: name, selected: name === this.namespace ? '' : null}, name === '*' ? 'All' : name)));
  }

  press(key) {
    const {items} = this.list;
    const at = items.findIndex(item => item.uid === this.#cursor);
    if (items.length === 0) return false;
    if (key === 'Enter') {
      location.hash = this.addressOf(items[Math.max(at, 0)]);
      return true;
    }
    const to = {ArrowDown: Math.min(at + 1, items.length - 1), ArrowUp: Math.max(at - 1, 0), Home: 0, End: items.length - 1}[key];
    if (to === undefined) return false;
    this.#cursor = items[to].uid;
    this.list.reveal(to);
    return true;
  }
}
