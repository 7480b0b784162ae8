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

/** Changes options in the address, and adds nothing to the history. */
export function amend(options) {
  const route = current();
  history.replaceState(null, '', href({...route, options: {...route.options, ...options}}));
}
