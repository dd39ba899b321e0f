"""The proxy on a real socket, and a program that talks to it through the providers' own SDKs."""

import socket
import threading
from contextlib import contextmanager

import anthropic
import httpx2
import openai
import uvicorn
from openai.lib.streaming.chat import ChatCompletionStreamState

from everlog import formats
from tests.proxy.upstream import KEY
from tests.support import talk

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


@contextmanager
def serving(app):
    """Gives the URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, ws="none", server_header=False, date_header=False
        )
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Program:
    """Keeps its whole history, and sends each reply back in the way that the SDK's documentation shows."""

    def __init__(self, http: httpx2.Client, format, *, stream=False, session=None, retries=0, headers=(), **options):
        self.format, self.stream, self.options = format, stream, options
        self.history, self.events = [], []
        headers = dict(headers) | ({"X-Everlog-Session": session} if session else {})
        sdk, path = (anthropic.Anthropic, "") if format == "anthropic" else (openai.OpenAI, "/v1")
        url = str(http.base_url).rstrip("/") + path
        self.sdk = sdk(base_url=url, api_key=KEY, max_retries=retries, default_headers=headers, http_client=http)

    def say(self, text):
        """Return the text of the reply."""
        self.history.append(talk.user(text))
        return self.ask()

    def answer(self, output):
        """Give each call of the last reply this result."""
        self.history += talk.results(self.format, *((call.id, output) for call in self.calls))
        return self.ask()

    def ask(self):
        tool = formats.named(self.format).tool("read", "Read a file.", SCHEMA)
        arguments = {"model": "m", "tools": [tool]} | self.options
        said = getattr(self, f"_{self.format}")(arguments)
        self.history += said
        views = [formats.read(message) for message in said]
        self.calls = [call for view in views for call in view.calls]
        return "".join(view.text for view in views).replace("\n", "")

    def _openai(self, arguments):
        arguments["messages"] = [talk.system("Be brief."), *self.history]
        if not self.stream:
            self.reply = self.sdk.chat.completions.create(**arguments)
        else:
            state = ChatCompletionStreamState()
            self.events = list(self.sdk.chat.completions.create(**arguments, stream=True))
            for chunk in self.events:
                state.handle_chunk(chunk)
            self.reply = state.get_final_completion()
        return [self.reply.choices[0].message.model_dump()]

    def _anthropic(self, arguments):
        arguments = {"max_tokens": 100, "system": "Be brief.", "messages": self.history} | arguments
        if not self.stream:
            self.reply = self.sdk.messages.create(**arguments)
        else:
            with self.sdk.messages.stream(**arguments) as stream:
                self.events, self.reply = list(stream), stream.get_final_message()
        return [{"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in self.reply.content]}]

    def _responses(self, arguments):
        arguments |= {"instructions": "Be brief.", "input": self.history}
        if not self.stream:
            self.reply = self.sdk.responses.create(**arguments)
        else:
            with self.sdk.responses.stream(**arguments) as stream:
                self.events, self.reply = list(stream), stream.get_final_response()
        return [item.model_dump(exclude_none=True) for item in self.reply.output]
