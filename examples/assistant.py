"""A support assistant for many customers. It needs the llm extra and OPENAI_API_KEY.

uvicorn examples.assistant:app
curl -N localhost:8000/chats/refund -H 'X-Customer: 41' -d '{"text": "Where is my refund?", "id": "request-1"}'
curl localhost:8000/chats -H 'X-Customer: 41'
curl localhost:8000/me -H 'X-Customer: 41'
curl -X DELETE localhost:8000/me -H 'X-Customer: 41'
"""

from contextlib import asynccontextmanager

from openai import AsyncOpenAI
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from everlog import AsyncMemory, EverlogError

PROMPT = "You answer the customers of a web shop. Be brief."
TOOLS = ["memory_search", "memory_get", "memory_remember"]


def memory_of(request):
    """Anyone can send this header. In a real service, take the customer's id from your own sign-in."""
    if not (customer := request.headers.get("X-Customer")):
        raise EverlogError("Nobody is signed in. Send the header X-Customer.")
    # Kept open, so that its caches stay warm. With many thousands of customers, close those who have gone quiet.
    return request.state.memories.setdefault(customer, AsyncMemory(space=f"customer-{customer}"))


async def talk(request):
    """Answer a message as a stream of text. A request that is sent again with its `id` stores nothing twice."""
    body = await request.json()
    chat = await memory_of(request).session(request.path_params["chat"], window=32_000, reserve=4_000, tools=TOOLS)
    await chat.set_system(PROMPT)
    await chat.add({"role": "user", "content": body["text"]}, id=body.get("id"))
    return StreamingResponse(answer(chat, request.state.openai), media_type="text/plain")


async def answer(chat, openai):
    [last] = await chat.transcript(limit=1)
    if last.role == "assistant":  # The request was sent again, and has its answer already.
        yield last.text
        return
    while True:
        arguments = await chat.request() | {"tools": await chat.tools(), "stream_options": {"include_usage": True}}
        async with openai.chat.completions.stream(model="gpt-5", **arguments) as stream:
            async for event in stream:
                if event.type == "content.delta":
                    yield event.delta
            response = await stream.get_final_completion()
        reply, results = response.choices[0].message, []
        for call in reply.tool_calls or ():
            result = await chat.call(call.function.name, call.function.arguments)
            results.append({"role": "tool", "tool_call_id": call.id, "content": result})
        await chat.extend([reply, *results])
        await chat.report_usage(response.usage)
        if not results:
            return


async def my_chats(request):
    chats = await memory_of(request).sessions()
    return JSONResponse([{"id": each.id, "title": each.title, "at": each.last_at.isoformat()} for each in chats])


async def about_me(request):
    """The notes that were kept, and the lasting things that the customer has said."""
    memory = memory_of(request)
    notes, said = await memory.notes(), await memory.about()
    return JSONResponse({"notes": [each.text for each in notes], "said": [each.text for each in said]})


async def delete_my_data(request):
    await memory_of(request).erase(everything=True)  # It raises unless it has verified that nothing is left.
    return JSONResponse({"deleted": True})


@asynccontextmanager
async def lifespan(app):
    async with AsyncOpenAI() as openai:
        yield {"openai": openai, "memories": (memories := {})}
    for memory in memories.values():
        await memory.close()


app = Starlette(
    routes=[
        Route("/chats", my_chats),
        Route("/chats/{chat}", talk, methods=["POST"]),
        Route("/me", about_me),
        Route("/me", delete_my_data, methods=["DELETE"]),
    ],
    exception_handlers={EverlogError: lambda request, error: JSONResponse({"error": str(error)}, 400)},
    lifespan=lifespan,
)
