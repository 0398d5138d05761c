// The service worker, which serves the app with no network. `edgeplant app` writes RELEASE above it, so that a rebuilt
// app is a new worker. That takes over only once it has every file, and the history is not its concern.

/**
 * What is used of a service worker's globals, whose own types cannot be loaded beside a page's.
 * @typedef {Event & {request: Request, waitUntil(work: Promise<unknown>): void, respondWith(response: Promise<Response>): void}} WorkerEvent
 * @typedef {object} WorkerScope
 * @property {{version: string, files: {path: string, integrity: string}[]}} RELEASE
 * @property {ServiceWorkerRegistration} registration
 * @property {{claim(): Promise<void>, matchAll(): Promise<MessagePort[]>}} clients
 * @property {() => Promise<void>} skipWaiting
 * @property {(type: string, listener: (event: WorkerEvent) => void) => void} addEventListener
 */

const worker = /** @type {WorkerScope} */ (/** @type {unknown} */ (self));
const release = worker.RELEASE;
const scope = new URL(worker.registration.scope);
const cacheName = `edgeplant ${scope.pathname}`;
const pageKey = new URL(`?${release.version}`, scope).href;
// Each file but the page has its digest in its name, so one that is cached is never fetched again.
const files = new Map(release.files.map(({ path, integrity }) => [new URL(path, scope).href, integrity]));

worker.addEventListener("install", (event) => event.waitUntil(download().then(() => worker.skipWaiting())));
worker.addEventListener("activate", (event) => event.waitUntil(takeOver()));
worker.addEventListener("fetch", (event) => {
  const { pathname, href } = new URL(event.request.url);
  const isPage = pathname === scope.pathname || pathname === `${scope.pathname}index.html`;
  if (event.request.method === "GET" && (isPage || files.has(href))) {
    event.respondWith(isPage ? pageFor(event.request) : cachedOrFetched(href, event.request));
  }
});

async function download() {
  const cache = await caches.open(cacheName);
  for (const [address, integrity] of files) {
    if ((await cache.match(address)) === undefined) {
      await cache.put(address, await fetch(address, { integrity, cache: "no-cache" }));
    }
  }
  await cachePage(cache);
}

/** @param {Cache} cache */
async function cachePage(cache) {
  const page = await (await fetch(new URL("index.html", scope), { cache: "no-cache" })).text();
  if (!page.includes(release.version)) {
    throw new Error("The host gave another page, as it may in the middle of an upload.");
  }
  await cache.put(pageKey, new Response(page, { headers: { "Content-Type": "text/html; charset=utf-8" } }));
}

async function takeOver() {
  const cache = await caches.open(cacheName);
  for (const request of await cache.keys()) {
    if (request.url !== pageKey && !files.has(request.url)) {
      await cache.delete(request);
    }
  }
  await worker.clients.claim();
  for (const client of await worker.clients.matchAll()) {
    client.postMessage(release.version);
  }
}

/**
 * Another app on the same site may have emptied the cache. The page then puts the other files back itself.
 * @param {Request} request
 */
async function pageFor(request) {
  if ((await caches.match(pageKey, { cacheName })) === undefined) {
    await caches.open(cacheName).then(cachePage).catch(console.warn);
  }
  return cachedOrFetched(pageKey, request);
}

/**
 * @param {string} key
 * @param {Request} request
 */
async function cachedOrFetched(key, request) {
  return (await caches.match(key, { cacheName })) ?? fetch(request);
}
