//! MCP servers, memory and sub-agents. The test acts as the coding agent's MCP client.

mod deadlocks;
mod failing_servers;
mod mcp_and_memory;
mod mcp_client;
mod open_tasks;
mod subagents;
