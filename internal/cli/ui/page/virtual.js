import {h} from './dom.js';

const spareRows = 6;

/** A list of any length, of which only the rows in sight have elements. */
export class VirtualList {
  items = [];
  #rows = new Map();

  /** create returns a row's element, and update(element, item, index) fills it. */
  constructor({rowHeight, attributes, create, update}) {
    Object.assign(this, {rowHeight, create, update});
    this.content = h('div', {class: 'virtual-content'});
    this.element = h('div', {...attributes, class: 'virtual', scroll: () => this.#draw()}, this.content);
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  show(items) {
    this.items = items;
    this.content.style.height = `${items.length * this.rowHeight}px`;
    this.#draw();
  }

  reveal(index) {
    const {scrollTop, clientHeight} = this.element;
    const top = index * this.rowHeight;
    if (top < scrollTop - this.rowHeight || top > scrollTop + clientHeight + this.rowHeight) this.element.scrollTop = top - clientHeight / 2;
    else this.element.scrollTop = Math.max(Math.min(scrollTop, top), top + this.rowHeight - clientHeight);
    this.#draw();
  }

  #draw() {
    const {scrollTop, clientHeight} = this.element;
    const first = Math.max(0, Math.floor(scrollTop / this.rowHeight) - spareRows);
    const end = Math.min(this.items.length, Math.ceil((scrollTop + clientHeight) / this.rowHeight) + spareRows);
    for (const [index, row] of this.#rows) {
      if (index < first || index >= end) {
        row.remove();
        this.#rows.delete(index);
      }
    }
    for (let index = end - 1; index >= first; index--) {
      let row = this.#rows.get(index);
      if (!row) {
        this.#rows.set(index, row = this.create());
        row.style.top = `${index * this.rowHeight}px`;
        row.style.height = `${this.rowHeight}px`;
        this.content.insertBefore(row, this.#rows.get(index + 1) ?? null);
      }
      this.update(row, this.items[index], index);
    }
  }
}
