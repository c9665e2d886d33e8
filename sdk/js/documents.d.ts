// The contract's JSON documents. `wit/src` documents each field.

export interface Manifest {
  name: string;
  version: string;
  description: string;
  skills?: Skill[];
  /** A JSON Schema. A top-level property marked `writeOnly` is a secret, and top-level defaults are applied. */
  settings?: { properties?: Record<string, Record<string, unknown>>; [keyword: string]: unknown };
  lifetime?: "task" | "session" | "caller";
  inputModes?: string[];
  replies?: boolean;
}

export interface Skill {
  id: string;
  name: string;
  description: string;
  tags?: string[];
  examples?: string[];
  inputSchema?: object;
}

export interface Needs {
  http?: string[];
  programs?: { name: string; path?: string; hint?: string }[];
  folders?: FolderNeed[];
  workspace?: FolderNeed;
  guarded?: string[];
  secrets?: { name: string; origin: string; variable?: string; optional?: boolean; hint?: string }[];
  backends?: string[];
  provider?: object;
}

export interface FolderNeed {
  path: string;
  access?: "read" | "write";
}

export interface Environment {
  workspace: string | null;
  home: string | null;
  secrets: Record<string, string>;
  relays: Record<string, string>;
  mcpServers: Record<string, any>;
  memory: any;
  spare: boolean;
}

export interface SpawnOptions {
  listen?: boolean;
  terminal?: boolean;
  readOnly?: boolean;
}

export interface TurnInfo {
  taskId: string;
  contextId: string;
  skill: string | null;
  metadata: Record<string, any> | null;
  extensions: string[];
  overrides: Overrides;
  resumed: { interaction: Interaction; accepted: boolean; text: string } | null;
}

export interface Overrides {
  model?: string | null;
  maxOutputTokens?: number | null;
  maxCostUsd?: number | null;
}

export interface Delegated {
  began: string;
  durationMs: number;
  model: string | null;
  costUsd: number | null;
}

export type Interaction =
  | { kind: "permission"; tool: string; input: unknown }
  | { kind: "question"; prompts: { text: string; options?: string[] }[] }
  | { kind: "auth"; text: string; url?: string };

export type Trace =
  | { kind: "thinking"; content: string }
  | { kind: "tool_start"; toolCallId: string; toolName: string; arguments: unknown }
  | { kind: "tool_end"; toolCallId: string; toolName: string; result: unknown; isError: boolean }
  | { kind: "permission_denied"; tool: string; message: string }
  | { kind: "file_change"; changes: { path: string; kind: "add" | "update" | "delete" }[] }
  | { kind: "todo_list"; items: { text: string; completed: boolean }[] };
