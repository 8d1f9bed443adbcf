"""A stand-in for a model's server, on a real loopback socket. All its replies are synthetic.

It speaks OpenAI's, Anthropic's and Gemini's protocols, and Cohere's for reranking. A behaviour is a
reply's text, or an async function from a `Call` to a text or a response. By default it is a perfect
judge of passages that say `value=N`: the higher the better.
"""

import asyncio
import json
import re
import threading
from collections import deque
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Call:
    request: web.Request
    body: dict

    @property
    def headers(self):
        return self.request.headers

    @property
    def prompt(self):
        if "contents" in self.body:
            return self.body["contents"][-1]["parts"][0]["text"]
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else content[0]["text"]

    @property
    def passages(self):
        return re.findall(r"^\[\d+\] (.*(?:\n  .*)*)", self.prompt, re.MULTILINE)

    @property
    def is_reask(self):
        return "Your last reply was rejected" in self.prompt

    def perfect_answer(self):
        values = [int((re.findall(r"value=(\d+)", text) or [0])[0]) for text in self.passages]
        ranking = sorted(range(1, len(values) + 1), key=lambda label: -values[label - 1])
        if '"grade"' in self.prompt:
            return json.dumps({"grade": min(3, values[0])})
        if '"scores"' in self.prompt:
            scores = {str(label): min(1, value / 100) for label, value in enumerate(values, 1)}
            return json.dumps({"scores": scores})
        if "[] > []" in self.prompt:
            return " > ".join(f"[{label}]" for label in ranking)
        return json.dumps({"ranking": ranking})

    def completion(self, text, finish=None, model="stand-in", prompt_tokens=None, **message):
        read = len(self.prompt) // 4 + 40 if prompt_tokens is None else prompt_tokens
        if self.request.path.endswith("/messages"):
            return {
                "id": "msg_1",
                "type": "message",
                "role": "assistant",
                "model": model,
                "content": [{"type": "text", "text": text}],
                "stop_reason": finish or "end_turn",
                "usage": {"input_tokens": read, "output_tokens": 20},
            }
        if "contents" in self.body:
            content = {"role": "model", "parts": [{"text": text}]}
            return {
                "candidates": [{"content": content, "finishReason": finish or "STOP"}],
                "usageMetadata": {"promptTokenCount": read, "candidatesTokenCount": 20},
                "modelVersion": model,
            }
        message = {"role": "assistant", "content": text, **message}
        return {
            "id": "chat-1",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish or "stop"}],
            "usage": {"prompt_tokens": read, "completion_tokens": 20, "total_tokens": read + 20},
        }


async def perfect(call):
    if call.request.path.endswith("/rerank"):
        return await scoring()(call)
    return call.perfect_answer()


def scoring(score=lambda value: min(1, value / 100), **fields):
    """A rerank service's 200, in the shape that the request was in."""

    async def behaviour(call):
        texts = call.body.get("documents") or call.body["texts"]
        scores = [score(int((re.findall(r"value=(\d+)", each) or [0])[0])) for each in texts]
        best_first = sorted(enumerate(scores), key=lambda pair: -pair[1])
        if "texts" in call.body:
            return web.json_response([{"index": n, "score": each} for n, each in best_first])
        results = [{"index": n, "relevance_score": each} for n, each in best_first]
        return web.json_response({"results": results[: call.body.get("top_n", 3)], **fields})

    return behaviour


def answer(text=..., **details):
    """A 200. Without a text it holds the perfect answer."""

    async def behaviour(call):
        body = call.completion(call.perfect_answer() if text is ... else text, **details)
        return web.json_response(body)

    return behaviour


def error(status, message="It went wrong.", headers=None, **fields):
    async def behaviour(call):
        body = {"error": {"message": message, **fields}}
        return web.json_response(body, status=status, headers=headers)

    return behaviour


def raw(body, status=200, content_type="application/json", headers=None):
    async def behaviour(call):
        return web.Response(text=body, status=status, content_type=content_type, headers=headers)

    return behaviour


def after(seconds, then=perfect):
    async def behaviour(call):
        await asyncio.sleep(seconds)
        return await then(call)

    return behaviour


silence = after(120)


async def trickle(call):
    response = web.StreamResponse(headers={"content-type": "application/json"})
    await response.prepare(call.request)
    for _ in range(2000):
        await response.write(b" ")
        await asyncio.sleep(0.03)
    return response


async def hang_up(call):
    call.request.transport.abort()
    return web.Response()


class Server:
    """Answers with `script` first, then with `default`. `routes` holds JSON for GET paths."""

    def __init__(self, default=perfect, *, port=0, keep_calls=True, tls=None):
        self.script = deque()
        self.default = default
        self.routes = {}
        self.calls = []
        self.gets = []
        self.in_flight = self.most_in_flight = 0
        self._port, self._keep_calls, self._tls = port, keep_calls, tls

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def open_connections(self):
        return len(self._runner.server.connections)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_get("/{path:.*}", self._get)
        app.router.add_post("/{path:.*}", self._post)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None
        )
        await self._runner.setup()
        await web.TCPSite(
            self._runner, "127.0.0.1", self._port, backlog=1024, ssl_context=self._tls
        ).start()
        self.root = f"http{'s' * bool(self._tls)}://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.root}/v1"

    async def _get(self, request):
        self.gets.append(request)
        found = self.routes.get(request.path)
        if callable(found):
            return await found(Call(request, {}))
        return web.json_response(found, status=404 if found is None else 200)

    async def _post(self, request):
        call = Call(request, await request.json())
        if self._keep_calls:
            self.calls.append(call)
        behaviour = self.script.popleft() if self.script else self.default
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = behaviour if isinstance(behaviour, str) else await behaviour(call)
        finally:
            self.in_flight -= 1
        return web.json_response(call.completion(reply)) if isinstance(reply, str) else reply
