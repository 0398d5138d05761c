format_version: 1
description: Any phone or tablet through its web browser, with nothing to install
address: browser  # this machine's own; browser://0.0.0.0 lets in a phone on the same Wi-Fi
engines: [onnxruntime]
cpu_kind: wasm
camera: 1280x720
