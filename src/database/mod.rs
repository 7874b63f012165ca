//! The databases. No other module holds SQL.

pub mod throwaway;
