"""Exported models in onnxruntime-web, which `make web` puts into the environment."""

import json
import queue
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles.browser import CHROMIUM, chromium
from oracles.toys import bursts, marked_images

import hkm

pytest.importorskip("onnxruntime")

RUNTIME = Path(sys.prefix) / "onnxruntime-web"
PAGE = """<script src="ort.wasm.min.js"></script><script type="module">
const found = {};
try {
  for (const [name, inputs] of Object.entries(await (await fetch("inputs.json")).json())) {
    const session = await ort.InferenceSession.create(name + ".onnx");
    const feeds = Object.entries(inputs).map(([key, given]) => [key, new ort.Tensor(...given)]);
    const outputs = await session.run(Object.fromEntries(feeds));
    found[name] = {prediction: outputs.prediction.data, probabilities: [...outputs.probabilities.data]};
  }
} catch (error) { found.error = String(error); }
fetch("found", {method: "POST", body: JSON.stringify(found)});
</script>"""


def posted_by_page(folder):
    posts = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        extensions_map = {".mjs": "text/javascript", ".wasm": "application/wasm"}

        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [*chromium(folder / "profile"), f"http://127.0.0.1:{server.server_port}/page.html"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                return posts.get(timeout=180)
            finally:
                browser.terminate()
                server.shutdown()


def tensor(array):
    return ["string" if array.dtype == object else array.dtype.name, array.ravel().tolist(), array.shape]


@pytest.mark.skipif(CHROMIUM is None or not RUNTIME.is_dir(), reason="needs Chromium on PATH, and make web")
def test_the_browser_gives_hkms_answers(tmp_path):
    names, rng = np.array(["ant", "bee", "cat"]), np.random.default_rng(0)
    (images, y), (series, beats) = marked_images(30), bursts(30)
    images, series = images[..., None], series[..., None].astype(np.float32)
    table = pd.DataFrame({"size": y + rng.normal(size=30), "shop": rng.choice(["a", "b"], 30)})
    columns = {"size": table["size"].to_numpy()[24:], "shop": table["shop"].to_numpy(object)[24:]}
    cases = {
        "image": (images, y, {"images": images[24:]}),
        "series": (series, beats, {"series": series[24:]}),
        "table": (table, y, columns),
    }
    models = {}
    for kind, (X, labels, _) in cases.items():
        models[kind] = hkm.HKMClassifier(kind=kind, effort="low").fit(X[:24], names[labels[:24]])
        hkm.export(models[kind], tmp_path / f"{kind}.onnx")
    shutil.copytree(RUNTIME, tmp_path, dirs_exist_ok=True)
    inputs = {kind: {name: tensor(array) for name, array in case[2].items()} for kind, case in cases.items()}
    (tmp_path / "inputs.json").write_text(json.dumps(inputs))
    (tmp_path / "page.html").write_text(PAGE)

    found = posted_by_page(tmp_path)
    assert "error" not in found, found["error"]
    for kind, (X, *_) in cases.items():
        assert found[kind]["prediction"] == models[kind].predict(X[24:]).tolist()
        np.testing.assert_allclose(found[kind]["probabilities"], models[kind].predict_proba(X[24:]).ravel(), atol=2e-3)
