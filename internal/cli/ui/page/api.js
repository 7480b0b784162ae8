// Reading the server, whose every answer is a series of JSON messages.

// Unlike a cookie, local storage belongs to one port.
const tokenKey = 'token';

/** Why a stream ended. The reason is the server's, or Offline, or Token. */
export class Failure extends Error {
  constructor(reason, message) {
    super(message);
    this.reason = reason;
  }
}

const offline = error => error instanceof Failure ? error : new Failure('Offline', 'tiphys ui does not answer. Is it still running?');

async function open(route, query, request, token = localStorage.getItem(tokenKey)) {
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`, {...request, headers: {Authorization: `Bearer ${token}`}});
  if (!response.ok) throw new Failure(response.status === 401 ? 'Token' : 'Refused', await response.text());
  return response.body.pipeThrough(new TextDecoderStream()).getReader();
}

/** Keeps a token if it works, so that no link can replace a good one. Resolves to whether it does. */
export async function offerToken(token) {
  try {
    await (await open('token', {}, {}, token)).cancel();
    localStorage.setItem(tokenKey, token);
    return true;
  } catch {
    return false; // The next request says what is wrong.
  }
}

/** Passes each message of a short answer to receive. Resolves to the failure that ended it, if one did. */
export const read = (route, query, signal, receive) => exchange(route, query, {signal}, receive);

/** Is read for a request that changes something. */
export const post = (route, body, receive) => exchange(route, {}, {method: 'POST', body: JSON.stringify(body)}, receive);

async function exchange(route, query, request, receive) {
  const reader = await open(route, query, request).catch(offline);
  if (reader instanceof Failure) return reader;
  for (let rest = ''; ;) {
    const chunk = await reader.read().catch(offline);
    if (chunk instanceof Failure) return chunk;
    if (chunk.done || request.signal?.aborted) return null;
    const lines = chunk.value.split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      const message = JSON.parse(line);
      if (message.failure) return new Failure(message.failure, message.message);
      receive(message);
    }
  }
}

/**
 * Is read for an answer that lasts. It takes a WebSocket, which does not count among
 * the six connections that a browser allows all its tabs to one server.
 */
export async function listen(route, query, signal, receive) {
  // A socket that is refused does not say why, and browsers delay the next after each that fails.
  const refusal = await open('token', {}, {signal}).then(reader => reader.cancel()).catch(offline);
  if (refusal || signal.aborted) return refusal ?? null;
  return new Promise(resolve => {
    const address = new URL(`api/${route}?${new URLSearchParams(query)}`, location.href.replace(/^http/, 'ws'));
    const socket = new WebSocket(address, ['tiphys', `bearer.${localStorage.getItem(tokenKey)}`]);
    const abort = () => end(null);
    const end = failure => {
      signal.removeEventListener('abort', abort);
      socket.onmessage = socket.onclose = null;
      socket.close();
      resolve(failure);
    };
    signal.addEventListener('abort', abort);
    socket.onclose = ({code}) => end(code === 1000 ? null : offline());
    socket.onmessage = ({data}) => {
      const message = JSON.parse(data);
      if (message.failure) end(new Failure(message.failure, message.message));
      else receive(message);
    };
  });
}

/** Waits before another try, but not once another tab has been given a token. */
export function sleep(milliseconds) {
  return new Promise(resolve => {
    const wake = event => {
      if (event && event.key !== tokenKey) return;
      removeEventListener('storage', wake);
      resolve();
    };
    addEventListener('storage', wake);
    setTimeout(wake, milliseconds);
  });
}

/** Calls run while the tab is visible, with a signal that ends when it is hidden, so that a forgotten tab costs the cluster nothing. */
export function whileVisible(signal, run) {
  let turn;
  const update = () => {
    turn?.abort();
    turn = new AbortController();
    if (!document.hidden) run(AbortSignal.any([signal, turn.signal]));
  };
  document.addEventListener('visibilitychange', update, {signal});
  update();
}

/** Reads a stream until signal ends, and reconnects. The first message of each connection is marked, as it holds everything. end follows the last. */
export function follow(route, query, signal, {receive, fail, end}) {
  whileVisible(signal, async visible => {
    for (let pause = 500; !visible.aborted; pause = Math.min(2 * pause, 5000)) {
      let first = true;
      const failure = await listen(route, query, visible, message => {
        receive(message, first);
        first = false;
      });
      if (!first) end?.();
      if (visible.aborted) return;
      if (failure) fail(failure);
      if (!first && failure?.reason !== 'Forbidden') pause = 500;
      await sleep(pause);
    }
  });
}
