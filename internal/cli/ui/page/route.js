// Where the page is: #/NAMESPACE[/WORKFLOW][?OPTIONS], with * for every namespace.

function decode(part = '') {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function current() {
  const [path, ...query] = location.hash.replace(/^#\/?/, '').split('?');
  const [namespace, name] = path.split('/');
  return {namespace: decode(namespace), name: decode(name), options: Object.fromEntries(new URLSearchParams(query.join('?')))};
}

export function href({namespace, name, options = {}}) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value)).toString();
  return `#/${[namespace, name].filter(Boolean).map(encodeURIComponent).join('/')}${query && '?'}${query}`;
}

/** The options that a view follows by itself. A change of any other makes a new view. */
const ownOptions = ['step', 'view'];

const placeOf = route => href({...route, options: Object.fromEntries(Object.entries(route.options).filter(([name]) => !ownOptions.includes(name)))});

export const samePlace = (a, b) => placeOf(a) === placeOf(b);

function amended(options) {
  const route = current();
  return href({...route, options: {...route.options, ...options}});
}

/** Changes options in the address, and adds nothing to the history. */
export const amend = options => history.replaceState(null, '', amended(options));

/** Changes options in the address, so that Back returns to the present ones. */
export function advance(options) {
  if (amended(options) !== amended({})) history.pushState(null, '', amended(options));
}

// A link holds no token. So that it opens all the same, its place is kept until the address with the token is opened.
const wantedKey = 'wanted', wantedFor = 15 * 60 * 1000;

export function rememberPlace() {
  if (current().name) localStorage.setItem(wantedKey, JSON.stringify({route: current(), until: Date.now() + wantedFor}));
}

/** Goes to the place that was remembered, unless the address names a step or another workflow. */
export function recallPlace() {
  const {route, until} = JSON.parse(localStorage.getItem(wantedKey)) ?? {};
  localStorage.removeItem(wantedKey);
  const {namespace, name, options} = current();
  if (Date.now() < until && (!name || name === route.name && namespace === route.namespace && !options.step)) history.replaceState(null, '', href(route));
}
