// Two turns through each API, streamed and not, with the providers' Node SDKs. Prints what each turn answered.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.EVERLOG_TEST_CLIENTS}/`);
const [baseURL, apiKey] = process.argv.slice(2);
const openai = new (require("openai").default)({ baseURL: `${baseURL}/v1`, apiKey });
const anthropic = new (require("@anthropic-ai/sdk").default)({ baseURL, apiKey });

const apis = {
  async chat(messages, stream) {
    const { completions } = openai.chat, request = { model: "m", messages };
    const reply = await (stream ? completions.stream(request).finalChatCompletion() : completions.create(request));
    messages.push(reply.choices[0].message);
    return reply.choices[0].message.content;
  },
  async responses(input, stream) {
    const request = { model: "m", input };
    const reply = await (stream ? openai.responses.stream(request).finalResponse() : openai.responses.create(request));
    input.push(...reply.output);
    return reply.output_text;
  },
  async messages(messages, stream) {
    const request = { model: "m", max_tokens: 100, messages };
    const reply = await (stream ? anthropic.messages.stream(request).finalMessage() : anthropic.messages.create(request));
    messages.push({ role: "assistant", content: reply.content });
    return reply.content.map((block) => block.text ?? "").join("");
  },
};

for (const ask of Object.values(apis)) {
  for (const stream of [false, true]) {
    const history = [];
    for (const content of ["Which port?", "Thanks."]) {
      history.push({ role: "user", content });
      console.log(await ask(history, stream));
    }
  }
}
