//! An MCP server that gives AI agents a filesystem.

pub mod error;
