/** Finds how many lines at the start of a stream repeat the end of those that are known. */
export class Overlap {
  #known;
  #lines = [];
  /** Where in the known lines the stream may have started, in order. */
  #starts;
  /** The longest repetition so far that has reached the end of the known lines. */
  #repeated = 0;

  constructor(known) {
    this.#known = known;
    this.#starts = [...known.keys()];
  }

  /** Takes the next line of the stream, and returns whether that settles it. */
  add(line) {
    const at = this.#lines.push(line) - 1;
    this.#starts = this.#starts.filter(start => this.#known[start + at] === line);
    if (this.#starts.at(-1) + at === this.#known.length - 1) {
      this.#starts.pop();
      this.#repeated = at + 1;
    }
    return this.#starts.length === 0;
  }

  get found() {
    return this.#repeated > 0;
  }

  /** The lines that came after the repetition. */
  get rest() {
    return this.#lines.slice(this.#repeated);
  }
}
