"""sentence-transformers in a process of its own, for cross_encoder_speed.py.

Its ONNX and OpenVINO back ends need older libraries than listwise does, so this imports nothing
of ours. It answers each line of {"pairs", "options"} with a line of {"seconds", "logits"}.
"""

import json
import os
import sys
import time


def main() -> None:
    # Libraries print as they load, so the answers get the real output to themselves.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    import sentence_transformers

    folder, backend = sys.argv[1:]
    model = sentence_transformers.CrossEncoder(folder, backend=backend, device="cpu")
    model.predict([("warm", "up")] * 8)
    print(json.dumps(sentence_transformers.__version__), file=answers)
    for line in sys.stdin:
        request = json.loads(line)
        started = time.perf_counter()
        logits = model.predict(request["pairs"], **request["options"])
        seconds = time.perf_counter() - started
        print(json.dumps({"seconds": seconds, "logits": logits.tolist()}), file=answers)


if __name__ == "__main__":
    main()
