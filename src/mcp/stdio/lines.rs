//! Splits the input into lines of bounded length, and finds whom to answer when a line cannot be read.

use std::io;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::streams::Input;

const BUFFER_BYTES: usize = 128 << 10;

pub enum Line<'a> {
    Whole(&'a [u8]),
    /// A line past the limit, of which only this is kept.
    Oversized(Addressee),
}

pub struct Lines {
    input: BufReader<Input>,
    line: Vec<u8>,
    max_bytes: usize,
}

impl Lines {
    pub fn new(input: Input, max_bytes: usize) -> Self {
        Self { input: BufReader::with_capacity(BUFFER_BYTES, input), line: Vec::new(), max_bytes }
    }

    /// The next line, or `None` at the end of input.
    pub async fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        self.line.clear();
        self.line.shrink_to(BUFFER_BYTES);
        let mut oversized: Option<Addressee> = None;
        loop {
            let buffered = self.input.fill_buf().await?;
            let (feed, ended) = (memchr::memchr(b'\n', buffered), buffered.is_empty());
            let length = feed.map_or(buffered.len(), |at| at + 1);
            self.line.extend_from_slice(&buffered[..length]);
            self.input.consume(length);
            if oversized.is_some() || self.line.len() > self.max_bytes {
                oversized.get_or_insert_default().scan(&self.line);
                self.line.clear();
            }
            if ended || feed.is_some() {
                return Ok(oversized
                    .map(Line::Oversized)
                    .or((!self.line.is_empty()).then_some(Line::Whole(&self.line))));
            }
        }
    }
}

/// The top level of a message, gathered from JSON that may be broken or too long to hold.
#[derive(Default)]
pub struct Addressee {
    depth: usize,
    in_string: bool,
    escaped: bool,
    member: Vec<u8>,
    pub id: Option<Value>,
    pub method: Option<String>,
}

impl Addressee {
    pub fn of(line: &[u8]) -> Self {
        let mut addressee = Self::default();
        addressee.scan(line);
        addressee.end_member();
        addressee
    }

    fn scan(&mut self, bytes: &[u8]) {
        const MAX_MEMBER_BYTES: usize = 1024;
        for &byte in bytes {
            match byte {
                _ if std::mem::take(&mut self.escaped) => {}
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => {
                    self.depth += 1;
                    continue;
                }
                b',' | b'}' | b']' => {
                    if self.depth == 1 {
                        self.end_member();
                    }
                    self.depth = self.depth.saturating_sub(usize::from(byte != b','));
                    continue;
                }
                _ => {}
            }
            if self.depth == 1 && self.member.len() < MAX_MEMBER_BYTES {
                self.member.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        let member = [b"{", &std::mem::take(&mut self.member)[..], b"}"].concat();
        let Ok(member) = serde_json::from_slice::<Value>(&member) else { return };
        self.id = member.get("id").filter(|id| id.is_string() || id.is_number()).cloned().or(self.id.take());
        self.method = member["method"].as_str().map(str::to_owned).or(self.method.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_broken_request_is_found_wherever_it_is() {
        for line in [
            r#"{"id":7,"method":"m","params":{"id":1,"#,
            r#"{"method":"m","params":{"id":1,"a":"\ud83d \"},\"id\":2"},"id":7}"#,
            r#"{"method":"m","id": 7"#,
        ] {
            let found = Addressee::of(line.as_bytes());
            assert_eq!((found.id, found.method.as_deref()), (Some(7.into()), Some("m")), "{line}");
        }
    }
}
