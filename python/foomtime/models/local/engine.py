"""llama.cpp's server, embedded in this process and reachable only from it."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import socket
import tempfile
import weakref
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path

import httpx2
from msgspec import Struct

from foomtime.errors import FoomtimeConfigError, FoomtimeHarnessRejectedError
from foomtime.models.failures import reported_failure, stream_stopped
from foomtime.models.local.binding import xllamacpp
from foomtime.models.sse import EventParser
from foomtime.models.wire import Json

_LONGEST_SOCKET_PATH = 100
# Far more than text averages. It spares tokenizing a prompt that cannot fit.
_MOST_CHARACTERS_PER_TOKEN = 64
# A cancelled request stops between batches, which a CPU is slow to get through.
_CPU_BATCH = 64
_PROMPT_CACHE_MIB = 1024
_ERRORS_ONLY = 1


class Prompt(Struct, frozen=True):
    """Chat messages as `(role, text)`, and the words that the reply is made to start with."""

    messages: Sequence[tuple[str, str]]
    opening: str = ""


class Engine:
    """One loaded model. Requests take turns, and reuse the start of an earlier prompt."""

    def __init__(self, path: Path, name: str, context_tokens: int, threads: int | None) -> None:
        self._name = name
        self._key = secrets.token_hex(32)
        # The server always listens. Only this user can enter the folder, and only we have the key.
        folder = tempfile.mkdtemp(prefix="foomtime-")
        servers: list[xllamacpp.Server] = []
        self.close = weakref.finalize(self, _shut_down, servers, folder, os.getpid())
        address = os.path.join(folder, "llama.sock")
        fits = hasattr(socket, "AF_UNIX") and len(os.fsencode(address)) <= _LONGEST_SOCKET_PATH
        self._socket = address if fits else None

        params = xllamacpp.CommonParams()
        params.model.path = str(path)
        params.hostnames = [self._socket or "127.0.0.1"]
        params.api_keys = [self._key]
        params.ui = params.endpoint_slots = params.warmup = False
        params.endpoint_metrics = True
        params.verbosity = _ERRORS_ONLY
        params.n_ctx = context_tokens
        params.n_parallel = 1
        params.cache_ram_mib = _PROMPT_CACHE_MIB
        if threads is not None:
            params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
        if len(xllamacpp.get_device_info()) == 1:
            params.n_batch = params.n_ubatch = _CPU_BATCH
            params.fit_params = False
        try:
            servers.append(xllamacpp.Server(params))
        except RuntimeError as error:
            self.close()
            raise FoomtimeConfigError(
                f"llama.cpp could not load {path}. The file may be damaged (delete it to fetch it "
                "again), too new for this xllamacpp, or too large for the memory that is free."
            ) from error
        # A server that is freed before its loop has started waits for ever. This needs the loop.
        servers[0].handle_metrics()
        self.address: str = servers[0].listening_address
        self.context_tokens = context_tokens

    def connect(self) -> httpx2.AsyncClient:
        """A client for the running event loop. Closing it stops its request."""
        return httpx2.AsyncClient(
            # There is no TLS here, and loading certificates is slow.
            transport=httpx2.AsyncHTTPTransport(uds=self._socket, verify=False),
            base_url="http://localhost" if self._socket else self.address,
            headers={"authorization": f"Bearer {self._key}"},
            timeout=None,
            trust_env=False,
        )

    async def parameter_count(self) -> int:
        """The size of the model."""
        async with self.connect() as client:
            count: int = (await client.get("/v1/models")).json()["data"][0]["meta"]["n_params"]
        return count

    async def complete(self, prompt: Prompt, options: Json) -> AsyncGenerator[Json]:
        """The chunks of llama.cpp's `/completion`, up to the one that says `stop`."""
        try:
            async with self.connect() as client:
                body = {**options, "prompt": await self._render(client, prompt), "stream": True}
                async with client.stream("POST", "/completion", json=body) as response:
                    if response.is_error:
                        await response.aread()
                        raise self._failure(response.json())
                    parser = EventParser()
                    async for data in response.aiter_bytes():
                        for chunk in map(json.loads, parser.feed(data)):
                            if "error" in chunk:
                                raise self._failure(chunk)
                            yield chunk
                            if chunk["stop"]:
                                return
        except httpx2.TransportError as error:
            raise stream_stopped(self._name) from error
        raise stream_stopped(self._name)

    async def _render(self, client: httpx2.AsyncClient, prompt: Prompt) -> str | list[str | int]:
        """The prompt in the model's chat template. Text that spells a control token stays text."""

        async def post(path: str, **body: object) -> Json:
            response = await client.post(path, json=body)
            answer: Json = response.json()
            if response.is_error:
                raise self._failure(answer)
            return answer

        async def tokens(text: str, *, control: bool = False) -> list[int]:
            answer = await post("/tokenize", content=text, parse_special=control)
            return list(answer["tokens"])

        async def templated(texts: Sequence[str]) -> str:
            messages = [
                {"role": role, "content": text}
                for (role, _), text in zip(prompt.messages, texts, strict=False)
            ]
            no_thinking = {"enable_thinking": False}
            answer = await post(
                "/apply-template", messages=messages, chat_template_kwargs=no_thinking
            )
            return f"{answer['prompt']}{texts[-1]}"

        texts = [*(text for _, text in prompt.messages), prompt.opening]
        whole = "\n".join(texts)
        if len(whole) > self.context_tokens * _MOST_CHARACTERS_PER_TOKEN:
            raise self._too_long(f"{len(whole):,} characters", self.context_tokens)
        if await tokens(whole) == await tokens(whole, control=True):
            return await templated(texts)
        mark = secrets.token_hex(16)
        pieces = (await templated([f"{mark}{i}{mark}" for i in range(len(texts))])).split(mark)
        mixed: list[str | int] = [pieces[0]]
        for index, following in zip(pieces[1::2], pieces[2::2], strict=True):
            mixed += [*await tokens(texts[int(index)]), following]
        return mixed

    def _failure(self, answer: Json) -> Exception:
        error = answer["error"]
        if error.get("type") == "exceed_context_size_error":
            return self._too_long(f"{error['n_prompt_tokens']:,} tokens", error["n_ctx"])
        return reported_failure(self._name, error)

    def _too_long(self, size: str, limit: int) -> FoomtimeHarnessRejectedError:
        advice = "Shorten it, start a new session, or "
        if limit < self.context_tokens:
            advice += "use a model with a longer context."
        else:
            advice += "raise LocalModel's context_tokens, if the model was trained on more."
        return FoomtimeHarnessRejectedError(
            f"The prompt has {size}, and the context of {self._name} holds {limit:,} tokens. "
            + advice,
            reason="context",
        )


def _shut_down(servers: list[xllamacpp.Server], folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has the objects, but none of the server's threads.
        shutil.rmtree(folder, ignore_errors=True)
        servers.clear()  # Last, since it waits for the batch in hand.
