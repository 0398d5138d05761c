// The worker is a classic script, since onnxruntime-web's is one, and only such a worker can load it.

async function startWorking() {
  const folder = new URL("../engine/", location.href).href;
  Reflect.get(globalThis, "importScripts")(`${folder}ort.wasm.min.js`);
  Reflect.get(globalThis, "ort").env.wasm.wasmPaths = folder;
  return (await import("./jobs.js")).doJob;
}

const started = startWorking();

onmessage = ({ data: job }) =>
  started.then(
    (doJob) => doJob(job, (news) => postMessage(news)),
    (error) => postMessage({ answer: { no_engine: String(error) } }),
  );
