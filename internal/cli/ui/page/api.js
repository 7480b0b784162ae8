// Reading the server, whose every answer is lines of JSON.

// Unlike a cookie, local storage belongs to one port.
const tokenKey = 'token';

/** Why a stream ended. The reason is the server's, or Offline, or Token. */
export class Failure extends Error {
  constructor(reason, message) {
    super(message);
    this.reason = reason;
  }
}

async function open(route, query, signal, token = localStorage.getItem(tokenKey)) {
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`, {signal, headers: {Authorization: `Bearer ${token}`}});
  if (!response.ok) throw new Failure(response.status === 401 ? 'Token' : 'Refused', await response.text());
  return response.body.pipeThrough(new TextDecoderStream()).getReader();
}

/** Keeps a token if it works, so that no link can replace a good one. */
export async function offerToken(token) {
  try {
    await (await open('session', {}, null, token)).cancel();
    localStorage.setItem(tokenKey, token);
  } catch {
    // The next request says what is wrong.
  }
}

/** Passes each message to receive. Resolves to the failure that ended the stream, if one did. */
export async function read(route, query, signal, receive) {
  const offline = error => error instanceof Failure ? error : new Failure('Offline', 'tiphys ui does not answer. Is it still running?');
  const reader = await open(route, query, signal).catch(offline);
  if (reader instanceof Failure) return reader;
  for (let rest = ''; ;) {
    const chunk = await reader.read().catch(offline);
    if (chunk instanceof Failure) return chunk;
    if (chunk.done || signal.aborted) return null;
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

export const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

/**
 * Calls run while the tab is visible, with a signal that ends when it is hidden. A browser
 * allows six connections to a server, which a few tabs in the background would use up.
 */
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

/** Reads a stream until signal ends, and reconnects. The first message of each connection is marked, as it holds everything. */
export function follow(route, query, signal, {receive, fail}) {
  whileVisible(signal, async visible => {
    for (let pause = 500; !visible.aborted; pause = Math.min(2 * pause, 5000)) {
      let first = true;
      const failure = await read(route, query, visible, message => {
        receive(message, first);
        first = false;
      });
      if (visible.aborted) return;
      if (failure) fail(failure);
      if (!first && failure?.reason !== 'Forbidden') pause = 500;
      await sleep(pause);
    }
  });
}
