// Requests to the workbench's server. A refusal is thrown as an Error with the server's words and its `status`.

const UNREACHABLE = `The workbench does not answer. Start it again in the terminal with --port ${location.port}, and this page will go on.`;

export function address(route, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((each) => [key, each]));
  return `/api/${route}?${new URLSearchParams(pairs)}`;
}

async function send(url, options) {
  const response = await fetch(url, options).catch(() => { throw new Error(UNREACHABLE); });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: "The workbench has failed. The terminal has the details." }));
  throw Object.assign(new Error(error), { status: response.status });
}

export const get = async (route, query, signal) => (await send(address(route, query), { signal })).json();

export const getBlob = async (url, signal) => (await send(url, { signal })).blob();

export async function post(route, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await send(address(route), options)).json();
}
