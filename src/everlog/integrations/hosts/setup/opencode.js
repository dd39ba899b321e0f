// Written by `everlog setup opencode`, which replaces any edit. It hands OpenCode's events to `everlog hook`.
import { spawnSync } from "node:child_process"

const setup = {}

export const Everlog = async ({ client, directory }) => {
  // It blocks, because `opencode run` exits without waiting for a plugin's promises.
  const hook = (event, session_id, prompt) => {
    const input = JSON.stringify({ session_id, prompt, cwd: directory, transcript_path: setup.database })
    const ran = spawnSync(setup.command[0], [...setup.command.slice(1), event], { input, timeout: 30_000 })
    const failed = { systemMessage: "everlog could not run. See `everlog doctor`." }
    const answer = ran.status === 0 ? JSON.parse(`${ran.stdout}` || "{}") : failed
    if (answer.systemMessage) client.tui.showToast({ body: { message: answer.systemMessage, variant: "warning" } })
    return answer.hookSpecificOutput?.additionalContext
  }
  const compacted = new Set()
  return {
    // OpenCode stores a command's text as if the user had typed it.
    "command.execute.before": async (input, { parts }) => {
      const everlog_command = `/${input.command} ${input.arguments}`.trim()
      for (const part of parts) if (part.type === "text") part.metadata = { ...part.metadata, everlog_command }
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      const prompt = typed.map((part) => part.metadata?.everlog_command ?? part.text).join("\n")
      const text = hook("BeforeAgent", sessionID, prompt)
      const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}_everlog`
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },
    "tool.execute.after": async ({ sessionID }, result) => {
      const text = typeof result?.output === "string" && compacted.delete(sessionID) && hook("AfterTool", sessionID)
      if (text) result.output = `${text}\n${result.output}`
    },
    event: async ({ event }) => {
      if (event.type === "session.compacted") compacted.add(event.properties.sessionID)
      if (event.type === "session.idle") hook("AfterAgent", event.properties.sessionID)
    },
  }
}
