// The assistant of assistant.py for Node 18 or later, on everlog's JSON API. It needs no package.
//
//     export EVERLOG_TOKEN=$(everlog token create shop --app)
//     everlog serve &
//     node examples/assistant.mjs CUSTOMER CHAT
//
// Type a message, or /chats, /me or /delete.

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";

const { EVERLOG_TOKEN, EVERLOG_URL = "http://127.0.0.1:8750" } = process.env;
const { OPENAI_API_KEY, OPENAI_BASE_URL = "https://api.openai.com/v1" } = process.env;
const [customer, chatId] = process.argv.slice(2).map(encodeURIComponent);
const chat = `sessions/${chatId}`;

async function send(method, url, headers, body) {
  headers["content-type"] = "application/json";
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function everlog(method, path, body) {
  const headers = { authorization: `Bearer ${EVERLOG_TOKEN}`, "x-everlog-space": `customer-${customer}` };
  return (await send(method, `${EVERLOG_URL}/v1/${path}`, headers, body)).json();
}

async function complete(request) {
  const headers = { authorization: `Bearer ${OPENAI_API_KEY}` };
  return (await send("POST", `${OPENAI_BASE_URL}/chat/completions`, headers, { model: "gpt-5", ...request })).json();
}

async function talk(text) {
  const add = (message) => everlog("POST", `${chat}/messages`, { messages: [message], id: randomUUID() });
  await everlog("PATCH", chat, { window: 32000, reserve: 4000, tools: ["memory_search", "memory_get", "memory_remember"] });
  await everlog("PUT", `${chat}/system`, { text: "You answer the customers of a web shop. Be brief." });
  await add({ role: "user", content: text });
  for (;;) {
    const request = { ...(await everlog("POST", `${chat}/context`)), ...(await everlog("GET", `${chat}/tools`)) };
    const { choices: [{ message }], usage } = await complete(request);
    await add(message);
    await everlog("POST", `${chat}/usage`, { usage });
    if (!message.tool_calls) return message.content;
    for (const call of message.tool_calls) {
      const result = await everlog("POST", `${chat}/call`, call.function);
      await add({ role: "tool", tool_call_id: call.id, content: result.text });
    }
  }
}

const commands = {
  async "/chats"() {
    const { sessions } = await everlog("GET", "sessions");
    return sessions.map((each) => `${each.id}: ${each.title}`).join("\n");
  },
  async "/me"() {
    const [{ notes }, { statements }] = [await everlog("GET", "notes"), await everlog("GET", "about")];
    return [...notes, ...statements].map((each) => `- ${each.text}`).join("\n");
  },
  async "/delete"() {
    await everlog("POST", "erase", { everything: true });
    return "Your data is deleted.";
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  console.log(await (Object.hasOwn(commands, line) ? commands[line]() : talk(line)));
}
