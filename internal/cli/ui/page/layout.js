// Lays out one box from top to bottom: layers, an order in each with few crossings, then coordinates.

const gapX = 20, gapY = 36, laneGap = 12;
const orderSweeps = 8, placeSweeps = 8;
/** An edge that skips layers takes a lane in each. Past this many, the rest go straight. */
const maxLanes = 4000;

/**
 * Takes nodes as {width, height} and edges as [from, to] indexes. Returns the size of the whole,
 * each node's corner, and for each edge the vertical runs [x, top, bottom] that it passes through.
 */
export function layout(sizes, edges) {
  const nodes = sizes.map(({width, height}) => ({width, height, up: [], down: [], rank: 0}));
  if (edges.length === 0) return grid(nodes);
  rank(nodes, edges);
  const layers = [];
  const add = node => (layers[node.rank] ??= []).push(node);
  nodes.forEach(add);
  let lanes = 0;
  const routes = edges.map(([from, to]) => {
    const route = [nodes[from]];
    for (let r = nodes[from].rank + 1; r < nodes[to].rank && lanes++ < maxLanes; r++) {
      route.push({width: 0, height: 0, up: [], down: [], rank: r, lane: true});
      add(route.at(-1));
    }
    route.push(nodes[to]);
    for (let i = 1; i < route.length; i++) {
      if (route[i].rank !== route[i - 1].rank + 1) continue;
      route[i - 1].down.push(route[i]);
      route[i].up.push(route[i - 1]);
    }
    return route;
  });
  const ordered = order(layers.filter(Boolean));
  const width = place(ordered), height = stack(ordered);
  return {
    width, height,
    corners: nodes.map(node => ({x: Math.round(node.x - node.width / 2), y: node.top})),
    routes: routes.map(route => route.map((node, i) =>
      [Math.round(node.x), i === 0 ? node.top + node.height : node.top, i === route.length - 1 ? node.top : node.floor])),
  };
}

/** Wraps nodes that no edge joins into rows. */
function grid(nodes) {
  const gap = 10;
  const columns = nodes.length <= 3 ? nodes.length : Math.ceil(Math.sqrt(nodes.length / 2));
  const cell = Math.max(0, ...nodes.map(node => node.width)) + gap;
  const corners = [];
  let y = 0;
  for (let first = 0; first < nodes.length; first += columns) {
    const row = nodes.slice(first, first + columns);
    row.forEach((node, i) => corners.push({x: i * cell, y}));
    y += Math.max(...row.map(node => node.height)) + gap;
  }
  return {width: Math.max(0, columns * cell - gap), height: Math.max(0, y - gap), corners, routes: []};
}

/** Puts each node below all that it follows. A cycle is broken at its first node. */
function rank(nodes, edges) {
  const next = nodes.map(() => []), waiting = nodes.map(() => 0);
  for (const [from, to] of edges) {
    next[from].push(to);
    waiting[to]++;
  }
  const sources = [...nodes.keys()].filter(i => waiting[i] === 0);
  const queue = [...sources], queued = new Set(queue);
  for (let done = 0; done < nodes.length; done++) {
    if (done === queue.length) queued.add(queue[done] = nodes.findIndex((_, i) => !queued.has(i)));
    for (const to of next[queue[done]]) {
      if (queued.has(to)) continue;
      nodes[to].rank = Math.max(nodes[to].rank, nodes[queue[done]].rank + 1);
      if (--waiting[to] === 0) queued.add(queue[queue.length] = to);
    }
  }
  // A source moves down to what needs it, which keeps its edges short.
  for (const i of sources) {
    if (next[i].length > 0) nodes[i].rank = Math.max(0, Math.min(...next[i].map(to => nodes[to].rank)) - 1);
  }
}

const mean = (items, value) => items.reduce((sum, item) => sum + value(item), 0) / items.length;

/** Sorts each layer by where its neighbours are, down and up in turn, and returns the best order that it saw. */
function order(layers) {
  const number = layer => layer.forEach((node, i) => node.index = i);
  layers.forEach(number);
  let best = layers.map(layer => [...layer]), fewest = crossings(layers);
  for (let sweep = 0; sweep < orderSweeps && fewest > 0; sweep++) {
    const side = sweep % 2 ? 'down' : 'up';
    for (const layer of sweep % 2 ? layers.toReversed() : layers) {
      const linked = layer.filter(node => node[side].length > 0);
      for (const node of linked) node.key = mean(node[side], other => other.index);
      // A node with no neighbour on that side keeps its place.
      const places = linked.map(node => node.index);
      linked.sort((a, b) => a.key - b.key).forEach((node, i) => layer[places[i]] = node);
      number(layer);
    }
    const count = crossings(layers);
    if (count < fewest) [best, fewest] = [layers.map(layer => [...layer]), count];
  }
  return best;
}

/** Counts the pairs of edges that cross, with a Fenwick tree over their lower ends. */
function crossings(layers) {
  let total = 0;
  for (let i = 1; i < layers.length; i++) {
    const tree = new Uint32Array(layers[i].length + 1);
    let seen = 0;
    for (const end of layers[i - 1].flatMap(node => node.down.map(other => other.index).sort((a, b) => a - b))) {
      total += seen++;
      for (let j = end + 1; j > 0; j -= j & -j) total -= tree[j];
      for (let j = end + 1; j < tree.length; j += j & -j) tree[j]++;
    }
  }
  return total;
}

/** Gives each node the x of its middle, and returns the width of the whole. */
function place(layers) {
  for (const layer of layers) settle(layer, () => 0);
  // The last sweep goes down, so that a chain hangs straight below what it follows.
  for (let sweep = 0; sweep <= placeSweeps; sweep++) {
    const side = sweep % 2 ? 'down' : 'up';
    for (const layer of sweep % 2 ? layers.toReversed() : layers) {
      settle(layer, node => {
        const steps = node[side].filter(other => Boolean(other.lane) === Boolean(node.lane));
        const near = steps.length > 0 ? steps : node[side];
        return near.length > 0 ? mean(near, other => other.x) : node.x;
      });
    }
  }
  const left = Math.min(...layers.map(([first]) => first.x - first.width / 2));
  for (const node of layers.flat()) node.x -= left;
  return Math.ceil(Math.max(...layers.map(layer => layer.at(-1).x + layer.at(-1).width / 2)));
}

/** Moves a layer's nodes as near to where they wish to be as their order allows: those that collide move as one. */
function settle(layer, wish) {
  const blocks = [];
  let offset = 0;
  layer.forEach((node, i) => {
    const before = layer[i - 1];
    if (before) offset += (before.width + node.width) / 2 + (before.lane && node.lane ? laneGap : gapX);
    node.offset = offset;
    const weight = node.lane ? 0.05 : 1;
    const block = {first: i, weight, sum: weight * (wish(node) - offset)};
    while (blocks.length > 0 && blocks.at(-1).sum / blocks.at(-1).weight >= block.sum / block.weight) {
      const {first, weight, sum} = blocks.pop();
      Object.assign(block, {first, weight: block.weight + weight, sum: block.sum + sum});
    }
    blocks.push(block);
  });
  blocks.forEach(({first, weight, sum}, i) => {
    for (const node of layer.slice(first, blocks[i + 1]?.first)) node.x = sum / weight + node.offset;
  });
}

/** Gives each node its top and its layer's floor, and returns the height of the whole. */
function stack(layers) {
  let floor = 0;
  for (const layer of layers) {
    // Edges that go far sideways need more room to turn in.
    const reach = layer.flatMap(node => node.up.map(other => Math.abs(other.x - node.x))).reduce((a, b) => Math.max(a, b), 0);
    const top = layer === layers[0] ? 0 : floor + gapY + Math.round(Math.min(60, reach / 24));
    floor = top + layer.reduce((tallest, node) => Math.max(tallest, node.height), 0);
    for (const node of layer) Object.assign(node, {top, floor});
  }
  return floor;
}
