//! An MCP server that gives AI agents a filesystem.

pub mod bench;
pub mod database;
pub mod document;
pub mod error;
