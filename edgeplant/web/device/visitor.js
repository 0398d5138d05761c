// What this browser says of itself, by which the host tells it from another.

const KEY = "edgeplant-device";

export function randomKey() {
  return crypto.getRandomValues(new BigUint64Array(2)).reduce((text, each) => text + each.toString(16), "");
}

export function describeBrowser() {
  const isHandheld = /Android|iPhone|iPad/.test(navigator.userAgent);
  const sides = [screen.width, screen.height].sort((first, second) => first - second);
  return {
    key: storedKey(),
    agent: navigator.userAgent,
    cores: navigator.hardwareConcurrency || 1,
    // A phone's browser hides its model, but not these. A computer's GPU and screen may change from day to day.
    board: isHandheld ? [gpuName(), `${sides.join("x")} screen`].filter(Boolean).join(", ") : "",
    has_threads: Boolean(globalThis.crossOriginIsolated),
  };
}

function storedKey() {
  try {
    const key = localStorage.getItem(KEY) ?? randomKey();
    localStorage.setItem(KEY, key);
    return key;
  } catch {
    return randomKey(); // storage is turned off
  }
}

function gpuName() {
  const context = document.createElement("canvas").getContext("webgl");
  const names = context?.getExtension("WEBGL_debug_renderer_info");
  const name = context && names ? String(context.getParameter(names.UNMASKED_RENDERER_WEBGL)) : "";
  context?.getExtension("WEBGL_lose_context")?.loseContext();
  return name;
}
